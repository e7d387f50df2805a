#include "encoder.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <memory>
#include <unordered_set>

namespace tenon::python {
namespace {

bool is_sequence(const nb::handle& value) {
  return nb::isinstance<nb::list>(value) || nb::isinstance<nb::tuple>(value);
}

}  // namespace

Encoder::Encoder(const nb::list& types, nb::object to_array, nb::object refuse)
    : to_array_(std::move(to_array)),
      refuse_(std::move(refuse)),
      array_class_(nb::module_::import_("numpy").attr("ndarray")),
      data_class_(nb::module_::import_("tenon").attr("Data")) {
  constexpr auto kKinds =
      std::to_array<std::string_view>({"tensor", "tuple", "list", "option", "data"});
  using Parts = std::vector<size_t>;
  for (const nb::handle source : types) {
    const auto kind =
        std::ranges::find(kKinds, nb::cast<std::string>(source.attr("kind"))) - kKinds.begin();
    Type& type = types_.emplace_back(nb::borrow(source), static_cast<Type::Kind>(kind),
                                     nb::cast<Parts>(source.attr("parts")));
    for (const nb::handle one : source.attr("constructors"))
      type.constructors.push_back({one[0], nb::cast<Parts>(one[1])});
    type.dtype = source.attr("dtype");
    for (const nb::handle size : source.attr("shape"))
      type.shape.push_back(nb::isinstance<nb::str>(size) ? -1 : nb::cast<int64_t>(size));
    type.vector = nb::cast<size_t>(source.attr("vector"));
    if (type.kind == Type::Kind::Tensor) vector_count_ = std::max(vector_count_, type.vector + 1);
  }
}

struct Encoder::Run {
  struct Step {
    nb::object value;
    /// Null where a list ends.
    const Type* type;
  };

  bool add(const nb::object& value, const Type& type) {
    switch (type.kind) {
      case Type::Kind::Tensor: return add_tensor(value, type);
      case Type::Kind::Tuple: return is_sequence(value) && add_parts(value, type.parts);
      case Type::Kind::List:
        if (!is_sequence(value)) return false;
        structure.push_back(static_cast<int64_t>(nb::len(value)));
        return add_parts(value, std::vector(nb::len(value), type.parts.at(0)));
      default: return add_constructed(value, type);
    }
  }

  bool add_tensor(const nb::object& value, const Type& type) {
    const nb::object array =
        value.type().is(encoder.array_class_) ? value : encoder.to_array_(value, type.source);
    if (const nb::object dtype = array.attr("dtype");
        !dtype.is(type.dtype) && !dtype.equal(type.dtype))
      return false;
    Py_buffer view;
    if (PyObject_GetBuffer(array.ptr(), &view, PyBUF_STRIDES) != 0) throw nb::python_error();
    const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> held(&view, PyBuffer_Release);
    if (view.ndim != std::ssize(type.shape)) return false;
    for (int axis = 0; axis < view.ndim; ++axis) {
      if (type.shape[axis] < 0) structure.push_back(view.shape[axis]);
      if (type.shape[axis] >= 0 && type.shape[axis] != view.shape[axis]) return false;
    }
    std::string& bytes = vectors[type.vector];
    bytes.resize(bytes.size() + view.len);
    if (PyBuffer_ToContiguous(bytes.data() + bytes.size() - view.len, &view, view.len, 'C') != 0)
      throw nb::python_error();
    return true;
  }

  bool add_constructed(const nb::object& value, const Type& type) {
    if (nb::isinstance(value, encoder.data_class_)) {
      const nb::object name = value.attr("constructor");
      for (size_t tag = 0; tag < type.constructors.size(); ++tag) {
        if (type.constructors[tag].name.equal(name))
          return add_fields(type, tag, nb::tuple(value.attr("fields")));
      }
    } else if (type.constructors.size() == 1 && is_sequence(value)) {
      return add_fields(type, 0, value);
    }
    if (type.kind != Type::Kind::Option) return false;
    return value.is_none() ? add_fields(type, 0, nb::tuple())
                           : add_fields(type, 1, nb::make_tuple(value));
  }

  bool add_fields(const Type& type, size_t tag, const nb::object& fields) {
    structure.push_back(static_cast<int64_t>(tag));
    return add_parts(fields, type.constructors.at(tag).parts);
  }

  bool add_parts(const nb::object& parts, const std::vector<size_t>& types) {
    if (nb::len(parts) != types.size()) return false;
    // A value that holds itself must pass through a list, since the rest are immutable.
    if (nb::isinstance<nb::list>(parts) && !types.empty()) {
      if (!open_lists.insert(parts.ptr()).second) encoder.refuse_(parts, nb::none());
      waiting.push_back({parts, nullptr});
    }
    for (size_t i = types.size(); i-- > 0;)
      waiting.push_back({parts[i], &encoder.types_.at(types[i])});
    return true;
  }

  const Encoder& encoder;
  std::vector<std::string> vectors;
  std::vector<Step> waiting;
  std::vector<int64_t> structure = {};
  std::unordered_set<PyObject*> open_lists = {};
};

nb::list Encoder::encode(const nb::handle& whole) const {
  Run run{*this, std::vector<std::string>(vector_count_), {{nb::borrow(whole), &types_.at(0)}}};
  while (!run.waiting.empty()) {
    const Run::Step step = std::move(run.waiting.back());
    run.waiting.pop_back();
    if (step.type == nullptr) {
      run.open_lists.erase(step.value.ptr());
    } else if (!run.add(step.value, *step.type)) {
      refuse_(step.value, step.type->source);
    }
  }
  nb::list result;
  for (const std::string& bytes : run.vectors) result.append(nb::bytes(bytes.data(), bytes.size()));
  result.append(nb::bytes(run.structure.data(), run.structure.size() * sizeof(int64_t)));
  return result;
}

}  // namespace tenon::python
