#include "lang/boundary.h"

#include <nlohmann/json.hpp>

#include "lang/prelude.h"
#include "ops/indices.h"
#include "ops/movement.h"
#include "ops/operands.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Json = nlohmann::ordered_json;

bool is_list(const Type& type) { return type.data == &list_type(); }

/// Packs sizes into a vector, so that they can cross calls and branches.
Item pack_sizes(Scope& scope, const Exprs& sizes) {
  return scope.tensor(scope.b.elements(DType::Int64, {std::ssize(sizes)}, sizes));
}

Exprs unpack_sizes(Scope& scope, const Item& vector) {
  const Value value = scope.use(vector);
  Exprs sizes = map(iota(0, scope.b.shape(value)[0].bounds().low),
                    [](int64_t) { return size_symbol("position"); });
  scope.b.control({.action = Read{}, .inputs = {value}, .binds = sizes});
  return sizes;
}

}  // namespace

/// A cursor into the serialised vectors.
struct Boundary::Reader {
  Reader(Scope& scope, Item vectors, Exprs positions)
      : scope(scope), vectors(std::move(vectors)), positions(std::move(positions)) {}
  /// Restores a reader from the result of `state`.
  Reader(Scope& scope, const Items& state)
      : Reader(scope, state[0], unpack_sizes(scope, state[1])) {}

  Items state() const { return {vectors, pack_sizes(scope, positions)}; }

  Value take(size_t vector, const Expr& count) {
    const Value all = scope.use(vectors.parts[vector]);
    Expr& position = positions[vector];
    scope.b.require(position + count <= scope.b.shape(all)[0],
                    Message("its structure calls for more than it holds"));
    const Expr start = std::exchange(position, position + count);
    return scope.b.compute({count},
                           [&](const Exprs& at) { return scope.b.load(all, {start + at[0]}); });
  }

  Exprs take_sizes(int64_t count) {
    if (count == 0) return {};
    Builder& b = scope.b;
    const Value words = take(positions.size() - 1, count);
    // Unlike `read_sizes`, this leaves the check to the host, which saves a kernel.
    Exprs sizes = unpack_sizes(scope, scope.tensor(b.compute({count}, [&](const Exprs& at) {
      return select(in_range(b.load(words, at), kLargestSize), b.load(words, at), kLargestSize);
    })));
    for (const Expr& size : sizes)
      b.require(size < kLargestSize, Message("a size is negative or too large"));
    return sizes;
  }

  /// Takes a function's result (item, positions), advances to the positions, and returns the item.
  Item resume(const Item& result) {
    positions = unpack_sizes(scope, result.parts[1]);
    return result.parts[0];
  }

  Scope& scope;
  Item vectors;
  Exprs positions;
};

Boundary::Boundary(Elaborator& elaborator, const Type& type, Origin label)
    : e_(elaborator), label_(std::move(label)) {
  collect(erased(type));
}

void Boundary::collect(const Type& type) {
  constexpr size_t kMostTypes = 256;
  if (contains(types_, type)) return;
  if (type.is(Type::Kind::Function))
    model_error("{} holds a function, which cannot cross an entry's boundary", label_);
  if (types_.size() == kMostTypes) model_error("{} holds more than {} types", label_, kMostTypes);
  types_.push_back(type);
  if (type.is(Type::Kind::Tensor) && !contains(element_types_, type.tensor.dtype))
    element_types_.push_back(type.tensor.dtype);
  if (type.data == nullptr) {
    for (const Type& part : type.parts) collect(part);
    return;
  }
  for (const Constructor& constructor : type.data->constructors) {
    for (const Type& field : fields_of(constructor, type).parts) collect(field);
  }
}

std::string Boundary::types_as_json() const {
  const auto numbers = [&](const Types& parts) {
    return map(parts,
               [&](const Type& part) { return std::ranges::find(types_, part) - types_.begin(); });
  };
  const auto describe = [&](const Type& type) {
    Json result = {{"text", to_string(type)}};
    if (type.is(Type::Kind::Tensor)) {
      result["kind"] = "tensor";
      result["dtype"] = to_string(type.tensor.dtype);
      result["shape"] = map(type.tensor.shape, [](const Expr& size) {
        return size.defined() ? Json(size.bounds().low) : Json("?");
      });
    } else if (type.data == nullptr || is_list(type)) {
      result["kind"] = is_list(type) ? "list" : "tuple";
      result["parts"] = numbers(type.parts);
    } else {
      result["kind"] = type.data == &option_type() ? "option" : "data";
      for (const Constructor& one : type.data->constructors)
        result["constructors"].push_back(
            {{"name", one.name}, {"parts", numbers(fields_of(one, type).parts)}});
    }
    return result;
  };
  return Json(map(types_, describe)).dump();
}

size_t Boundary::vector_for(DType dtype) const {
  return std::ranges::find(element_types_, dtype) - element_types_.begin();
}

Request Boundary::request(std::string_view name, const Type& type, Type result,
                          std::function<Item(const Items&)> body) const {
  return {std::string(name),
          text("{} {} {}", name, static_cast<const void*>(this), key_of(type)),
          {},
          std::move(result),
          [this, body = std::move(body)](const Items& arguments) {
            e_.scope().set_origin(label_);
            return body(arguments);
          }};
}

Item Boundary::decode(const Values& vectors) {
  Scope& scope = e_.scope();
  scope.set_origin(label_);
  Reader reader(scope, {tuple_of(map(vectors, [&](Value one) { return scope.tensor(one); })),
                        pack_sizes(scope, Exprs(vectors.size(), 0))});
  Item item = read(types_[0], reader);
  for (size_t i = 0; i < vectors.size(); ++i)
    scope.b.require(equal(reader.positions[i], scope.b.shape(vectors[i])[0]),
                    Message("it holds more than its structure calls for"));
  return item;
}

Type Boundary::read_result(const Type& type) const {
  return tuple_type({type, tensor_type({DType::Int64, {element_types_.size() + 1}})});
}

Item Boundary::read(const Type& type, Reader& reader) {
  if (type.is(Type::Kind::Tensor)) return read_tensor(type.tensor, reader);
  if (type.data == nullptr)
    return tuple_of(map(type.parts, [&](const Type& part) { return read(part, reader); }));
  if (!is_list(type)) {
    const auto body = [this, type](const Items& state) { return read_constructor(type, state); };
    return reader.resume(
        e_.call_specialized(request("read", type, read_result(type), body), reader.state()));
  }
  const Item count = pack_sizes(reader.scope, reader.take_sizes(1));
  const Item none = e_.construct(list_type().constructors[0], type, {});
  return reader.resume(call_read_cells(type, concat(reader.state(), {count, none})));
}

Item Boundary::read_tensor(const TensorType& type, Reader& reader) {
  Shape shape = type.shape;
  const Exprs sizes = reader.take_sizes(std::ranges::count(shape, Expr()));
  auto next = sizes.begin();
  for (Expr& size : shape) size = size.defined() ? size : *next++;
  return reader.scope.tensor(
      reader.scope.b(ops::Reshape{shape}, {reader.take(vector_for(type.dtype), product(shape))}));
}

Item Boundary::read_constructor(const Type& type, const Items& state) {
  const std::vector<Constructor>& all = type.data->constructors;
  Reader first(e_.scope(), state);
  const Expr tag = first.take_sizes(1)[0];
  e_.scope().b.require(tag < std::ssize(all),
                       Message("{} has no constructor number {}", type, tag));
  return e_.choose_by_tag(tag, iota(0, std::ssize(all)), [&](int64_t one) {
    Reader reader(e_.scope(), first.vectors, first.positions);
    const Items fields = read(fields_of(all[one], type), reader).parts;
    return tuple_of({e_.construct(all[one], type, fields), reader.state()[1]});
  });
}

Item Boundary::call_read_cells(const Type& list, const Items& arguments) {
  const auto body = [this, list](const Items& own) { return read_cells(list, own); };
  return e_.call_specialized(request("read_cells", list, read_result(list), body), arguments);
}

/// Reads a list's cells. The arguments are a reader's state, the number of cells left, and the
/// cells read so far, last first.
Item Boundary::read_cells(const Type& list, const Items& arguments) {
  const Expr left = unpack_sizes(e_.scope(), arguments[2])[0];
  const auto finish = [&] {
    return tuple_of(
        {e_.conform(e_.call(function_item(&prelude_function("reverse")), {arguments[3]}), list),
         arguments[1]});
  };
  return e_.choose(equal(left, 0), finish, [&] {
    Reader reader(e_.scope(), arguments);
    const Item cell =
        e_.construct(list.data->constructors[1], list, {read(list.parts[0], reader), arguments[3]});
    return call_read_cells(list,
                           concat(reader.state(), {pack_sizes(e_.scope(), {left - 1}), cell}));
  });
}

Values Boundary::encode(const Item& item) {
  Scope& scope = e_.scope();
  scope.set_origin(label_);
  Items pieces;
  for (const DType dtype : concat(element_types_, {DType::Int64})) {
    pieces.push_back(e_.construct(list_type().constructors[0],
                                  data_type(list_type(), {tensor_type({dtype, {Expr()}})}), {}));
    push(pieces, pieces.size() - 1, ops::zeros_of(scope.b, dtype, {0}));
  }
  write(item, types_[0], pieces);
  return map(pieces, [&](const Item& list) {
    return scope.use(e_.call(function_item(&prelude_function("_concat_backward")), {list}));
  });
}

void Boundary::push(Items& pieces, size_t vector, Value piece) {
  Item& list = pieces[vector];
  list = e_.construct(list_type().constructors[1], list.type,
                      {e_.scope().tensor(ops::to_vector(e_.scope().b, piece)), list});
}

void Boundary::write(const Item& item, const Type& type, Items& pieces) {
  Scope& scope = e_.scope();
  const size_t structure = element_types_.size();
  if (type.is(Type::Kind::Tuple)) {
    for (size_t i = 0; i < item.parts.size(); ++i) write(item.parts[i], type.parts[i], pieces);
  } else if (type.is(Type::Kind::Tensor)) {
    const Value value = scope.use(item);
    const Integers open = filter(iota(0, scope.b.rank(value)),
                                 [&](int64_t axis) { return !type.tensor.shape[axis].defined(); });
    if (!open.empty())
      push(pieces, structure, pack_sizes(scope, permute(scope.b.shape(value), open)).value);
    push(pieces, vector_for(type.tensor.dtype), value);
  } else {
    if (is_list(type))
      push(pieces, structure,
           scope.use(e_.call(function_item(&prelude_function("length")), {item})));
    pieces = call_write(item, pieces).parts;
  }
}

Item Boundary::call_write(const Item& object, const Items& pieces) {
  const auto body = [this](const Items& own) { return write_constructor(own[0], drop(own, 1)); };
  return e_.call_specialized(request("write", object.type, e_.type_of(tuple_of(pieces)), body),
                             concat({object}, pieces));
}

Item Boundary::write_constructor(const Item& object, const Items& before) {
  return e_.switch_on(object, {}, [&](const Constructor& constructor, const Items& fields) {
    Items pieces = before;
    const Type types = fields_of(constructor, object.type);
    if (!is_list(object.type)) {
      push(pieces, element_types_.size(), pack_sizes(e_.scope(), {constructor.tag}).value);
      write(tuple_of(fields), types, pieces);
    } else if (!fields.empty()) {
      write(fields[0], types.parts[0], pieces);
      return call_write(fields[1], pieces);
    }
    return tuple_of(pieces);
  });
}

}  // namespace tenon::lang
