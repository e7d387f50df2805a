#include "graph/builder.h"

#include "support/error.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon {
namespace {

/// This is enough for the shapes, pads and scales of any rank that models use.
constexpr int64_t kMostTrackedElements = 64;
/// A tracked element is a copy of all the arithmetic behind it, so its size needs a limit.
constexpr size_t kMostTrackedOperations = 256;

/// The limit is NumPy's. The time to compile grows steeply with the rank.
void check_rank(const Shape& shape) {
  constexpr size_t kMostAxes = 64;
  if (shape.size() > kMostAxes)
    unsupported("a tensor has {} axes, and the limit is {}", shape.size(), kMostAxes);
}

/// `values[position]`, as a balanced tree of selects.
Expr pick(const Expr& position, const Exprs& values, int64_t begin, int64_t end) {
  if (end - begin == 1) return values[begin];
  const int64_t middle = (begin + end) / 2;
  return select(position < middle, pick(position, values, begin, middle),
                pick(position, values, middle, end));
}

bool is_atom(const Expr& index) {
  return !index.is_constant() && !index.is(Kind::Add) && !index.is(Kind::Mul);
}

}  // namespace

Value Builder::input(std::string name, TensorType type, Part part) {
  const Value value = add_value(type);
  for (const Expr& symbol : variables_in(type.shape)) entry_symbols_.insert(symbol);
  graph_.inputs.push_back({std::move(name), value, std::move(type), part});
  return value;
}

void Builder::output(std::string name, Value value, Part part) {
  graph_.outputs.push_back({std::move(name), value, {}, part});
}

Graph Builder::finish() && {
  graph_.inputs = concat(graph_.inputs, capture_ports_);
  for (TensorType& type : graph_.types) type.shape = resolve(type.shape);
  for (Port& port : graph_.outputs) port.type = graph_.type(port.value);
  return std::move(graph_);
}

Value Builder::constant(Tensor tensor) {
  const Value value = add_value({tensor.dtype(), to_exprs(tensor.shape())}, tensor);
  graph_.nodes.push_back({std::move(tensor), {}, {value}, origin_});
  return value;
}

Value Builder::elements(DType dtype, const Integers& shape, Exprs values) {
  for (Expr& value : values) value = cast(dtype, resolve(value));
  if (std::ranges::all_of(values, &Expr::is_constant)) {
    return constant(tensor_of(dtype, shape, values));
  }
  Formula formula{make_axes("i", to_exprs(shape)), {}};
  formula.body = pick(flatten(formula.axes, to_exprs(shape)), values, 0, std::ssize(values));
  const Value value = add_value(formula.type(), std::move(values));
  graph_.nodes.push_back({std::move(formula), {}, {value}, origin_});
  return value;
}

Values Builder::apply(const Op& op, const Values& inputs) {
  if (expanding_) return op.define(*this, inputs);
  const size_t node_count = graph_.nodes.size();
  const size_t value_count = graph_.types.size();
  const Values results = [&] {
    const Setting expanding(expanding_, true);
    return op.define(*this, inputs);
  }();
  return collapse(op, inputs, results, node_count, value_count);
}

/// Replaces the definition of `op`, which follows the first `node_count` nodes, with one node.
Values Builder::collapse(const Op& op, const Values& inputs, const Values& results,
                         size_t node_count, size_t value_count) {
  const auto is_assertion = [](const Node& node) { return node.as<Assertion>() != nullptr; };
  const auto is_known = [&](Value value) {
    return std::cmp_less(value.id, value_count) || knowledge_[value.id].index() != 0;
  };
  const auto definition = graph_.nodes.begin() + static_cast<ptrdiff_t>(node_count);
  if (std::ranges::all_of(results, is_known) &&
      std::none_of(definition, graph_.nodes.end(), is_assertion)) {
    return results;
  }
  const auto types = map(results, [&](Value value) { return type(value); });
  graph_.nodes.erase(definition, graph_.nodes.end());
  graph_.types.resize(value_count);
  knowledge_.resize(value_count);
  Values outputs = map(types, [&](const TensorType& one) { return add_value(one); });
  graph_.nodes.push_back({op, inputs, outputs, origin_});
  return outputs;
}

Value Builder::compute(const Shape& shape, const Body& body) {
  return reduce(Reducer::Sum, shape, {}, [&](const Exprs& at, const Exprs&) { return body(at); });
}

Value Builder::reduce(Reducer reducer, const Shape& shape, const Shape& extents, const Term& term) {
  check_rank(shape);
  for (const Expr& size : shape) {
    if (size.bounds().low >= 0) continue;
    require(0 <= size, Message("the result would have shape {}", shape));
  }
  if (const auto sizes = to_integers(shape)) element_count(*sizes);
  Formula formula{make_axes("i", resolve(shape)), {}, make_axes("r", resolve(extents)), reducer};
  formula.body = resolve(term(positions_of(formula.axes), positions_of(formula.reduce_axes)));
  formula.reduce_axes = moving_axes(formula.reduce_axes);
  formula.set_body(formula.body);
  ensure(formula.body.type() != DType::Index, "no tensor holds indices");
  limit_size(formula);
  return add_formula(std::move(formula));
}

/// A tensor that is inlined or unused is never allocated, so nothing else would check its size.
void Builder::limit_size(const Formula& formula) {
  const Shape sizes = extents_of(formula.axes);
  const Expr count = product(sizes);
  const auto is_as_large = [&](Value source) { return product(shape(source)) == count; };
  if (count.bounds().high <= kLargestSize || std::ranges::any_of(formula.sources(), is_as_large))
    return;
  require(count <= kLargestSize, Message("a tensor of shape {} is too large", sizes));
}

Expr Builder::load(Value value, const Exprs& indices) const {
  ensure(std::ssize(indices) == rank(value), "one index for each dimension");
  const Expr access = tenon::load(dtype(value), value.id, indices);
  const Expr element = known_element(access);
  return element.defined() ? element : access;
}

Value Builder::primitive(Primitive primitive, const Values& inputs) {
  primitive.result.shape = resolve(primitive.result.shape);
  const Value value = add_value(primitive.result);
  graph_.nodes.push_back({std::move(primitive), inputs, {value}, origin_});
  return value;
}

void Builder::require(const Expr& condition, const Message& message) {
  if (resolve(condition).is_false()) {
    model_error("{}", message.render([&](const Expr& size) { return to_string(resolve(size)); }));
  }
  if (!condition.is_true()) {
    copy(Requirement{condition, origin_.empty() ? message : Message("{}: {}", origin_, message)});
  }
}

void Builder::require_everywhere(const Shape& extents, const Body& holds, const Message& message) {
  const Value flag = reduce(Reducer::Min, {}, extents,
                            [&](const Exprs&, const Exprs& over) { return holds(over); });
  if (const auto known = contents(flag)) {
    require(known->front(), message);
  } else {
    add_assertion(flag, origin_.empty() ? message : Message("{}: {}", origin_, message));
  }
}

Values Builder::copy(const Node& node, const Values& inputs) {
  set_origin(node.origin);
  return std::visit(
      Overloaded{
          [&](const Tensor& tensor) { return Values{constant(tensor)}; },
          [&](const Op& op) { return apply(op, inputs); },
          [&](const Formula& formula) {
            const Expr body = rewrite_loads(formula.body, [&](const Expr& access) {
              const auto position = std::ranges::find(node.inputs, Value{access.source()});
              return load(inputs[position - node.inputs.begin()], access.operands());
            });
            const auto term = [&](const Exprs& at, const Exprs& over) {
              return substitute(body, concat(formula.axes, formula.reduce_axes), concat(at, over));
            };
            return Values{reduce(formula.reducer, extents_of(formula.axes),
                                 extents_of(formula.reduce_axes), term)};
          },
          [&](const Primitive& one) { return Values{primitive(one, inputs)}; },
          [&](const auto& /*binder*/) {
            Node same = node;
            same.inputs = inputs;
            return control(std::move(same));
          },
          [&](const Assertion& assertion) {
            add_assertion(inputs[0], assertion.message);
            return Values{};
          },
      },
      node.action);
}

void Builder::copy(const Requirement& requirement) {
  for (const Expr& part : conjuncts(requirement.condition)) {
    const Expr condition = resolve(part);
    if (condition.is_true() || !required_.insert(condition).second) continue;
    graph_.requirements.push_back({condition, requirement.message});
    if (condition.is(Kind::Equal) && condition.operand(0).type() == DType::Index) {
      merge(condition.operand(0), condition.operand(1));
    }
  }
}

Exprs Builder::resolve(const Exprs& exprs) const {
  return map(exprs, [&](const Expr& expr) { return resolve(expr); });
}

std::optional<Exprs> Builder::contents(Value value) const {
  if (const auto* tracked = std::get_if<Exprs>(&knowledge_[value.id])) return resolve(*tracked);
  const Tensor* tensor = as_constant(value);
  if (tensor == nullptr) return std::nullopt;
  return map(iota(0, tensor->size()),
             [&](int64_t position) { return element_of(*tensor, position); });
}

const Node* Builder::producer(Value value) const {
  const auto makes_it = [&](const Node& node) { return contains(node.outputs, value); };
  const auto node = std::find_if(graph_.nodes.rbegin(), graph_.nodes.rend(), makes_it);
  return node != graph_.nodes.rend() ? &*node : nullptr;
}

const Tensor* Builder::as_constant(Value value) const {
  return std::get_if<Tensor>(&knowledge_[value.id]);
}

Value Builder::add_value(TensorType type, Knowledge knowledge) {
  check_rank(type.shape);
  knowledge_.push_back(std::move(knowledge));
  return graph_.add_value(std::move(type));
}

Value Builder::add_formula(Formula formula) {
  const TensorType result = formula.type();
  const auto sizes = to_integers(result.shape);
  if (auto known = track(formula); known && sizes) {
    return elements(result.dtype, *sizes, std::move(*known));
  }
  const Value value = add_value(result);
  Values sources = formula.sources();
  graph_.nodes.push_back({std::move(formula), std::move(sources), {value}, origin_});
  return value;
}

void Builder::add_assertion(Value flag, const Message& message) {
  graph_.nodes.push_back({Assertion{message}, {flag}, {}, origin_});
}

/// The elements of a small formula whose sources are known.
std::optional<Exprs> Builder::track(const Formula& formula) const {
  const Exprs axes = concat(formula.axes, formula.reduce_axes);
  const auto size = product(extents_of(formula.axes)).as_integer();
  if (size == 0) return Exprs();
  const auto terms = product(extents_of(formula.reduce_axes)).as_integer();
  if (!size || !terms || *size > kMostTrackedElements || *terms > kMostTrackedElements / *size) {
    return std::nullopt;
  }
  const auto is_unknown = [&](Value source) { return knowledge_[source.id].index() == 0; };
  if (*terms > 0 && std::ranges::any_of(formula.sources(), is_unknown)) return std::nullopt;

  const auto read = [&](const Expr& access) { return load({access.source()}, access.operands()); };
  Exprs result;
  for (int64_t position = 0; position < *size; ++position) {
    Expr element = identity(formula.reducer, formula.body.type());
    for (int64_t term = 0; term < *terms; ++term) {
      const Exprs at = unflatten((position * *terms) + term, extents_of(axes));
      const Expr value = rewrite_loads(substitute(formula.body, axes, at), read);
      element = term == 0 ? value : binary(operation_of(formula.reducer), element, value);
    }
    if (element.has_loads() || subexpressions({element}).size() > kMostTrackedOperations) return {};
    result.push_back(element);
  }
  return result;
}

/// What a load gives, if that is known now; else undefined.
Expr Builder::known_element(const Expr& access) const {
  const Knowledge& knowledge = knowledge_[access.source()];
  if (knowledge.index() == 0 || !std::ranges::all_of(access.operands(), &Expr::is_constant))
    return {};
  const Shape& sizes = graph_.types[access.source()].shape;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    // Such a load lies behind a guard or a failed requirement.
    if (in_range(access.operand(axis), sizes[axis]).is_false()) return integer(access.type(), 0);
  }
  const int64_t position = flatten(access.operands(), sizes).bounds().low;
  const auto* tensor = std::get_if<Tensor>(&knowledge);
  return tensor != nullptr ? element_of(*tensor, position) : std::get<Exprs>(knowledge)[position];
}

/// Keeps the simpler or older of two sizes that are equal at run time.
void Builder::merge(const Expr& a, const Expr& b) {
  // A size may be expressed only with symbols that are bound no later than its own.
  const auto is_available = [&](const Expr& from, const Expr& to) {
    const Exprs own = variables_in({from});
    return std::ranges::all_of(variables_in({to}), [&](const Expr& symbol) {
      return entry_symbols_.contains(symbol) ||
             std::ranges::any_of(own, [&](const Expr& other) { return !precedes(other, symbol); });
    });
  };
  const auto replace = [&](const Expr& from, const Expr& to) {
    if (!is_available(from, to)) return false;
    if (!is_atom(from) || contains(subexpressions({to}), from)) return false;
    for (auto& [key, value] : merged_) value = substitute(value, {{from, to}});
    merged_.emplace(from, to);
    return true;
  };
  const auto& [older, newer] = std::minmax(a, b, precedes);
  if (!replace(newer, older)) replace(older, newer);
}

}  // namespace tenon
