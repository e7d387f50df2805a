#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

namespace tenon::python {

namespace nb = nanobind;

/// Lays out nested Python values as `docs/artefacts.md` says, without recursion. It is native
/// because Python would take as long over a tree's node as a small model does.
class Encoder {
 public:
  /// `types` are those of the Python class `Layout`. `to_array(value, type)` converts a value that
  /// is no array. `refuse(value, type)` raises an error; a type of None means that the value is a
  /// list that contains itself.
  Encoder(const nb::list& types, nb::object to_array, nb::object refuse);

  /// Returns the bytes of each vector of elements, and then those of the structure.
  nb::list encode(const nb::handle& value) const;

 private:
  struct Constructor {
    nb::object name;
    std::vector<size_t> parts;
  };

  struct Type {
    enum class Kind : uint8_t { Tensor, Tuple, List, Option, Data };

    nb::object source;
    Kind kind;
    std::vector<size_t> parts;
    std::vector<Constructor> constructors;
    nb::object dtype;
    /// -1 for a size that the structure holds.
    std::vector<int64_t> shape;
    size_t vector;
  };

  struct Run;

  std::vector<Type> types_;
  size_t vector_count_ = 0;
  nb::object to_array_;
  nb::object refuse_;
  nb::object array_class_;
  nb::object data_class_;
};

}  // namespace tenon::python
