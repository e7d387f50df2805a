#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <vector>

namespace tenon::python {

namespace nb = nanobind;

/// Lays out nested Python values as `docs/artefacts.md` says. It is native because Python would
/// take as long over a tree's node as a small model does. No depth of nesting is too much for it.
class Encoder {
 public:
  /// `types` are those of `tenon._runtime.data.Layout`. `to_array(value, type)` gives an array for
  /// a value that is none, and `refuse(value, type)` raises; its value is a list that holds itself
  /// if the type is None.
  Encoder(const nb::list& types, nb::object to_array, nb::object refuse);

  /// The bytes of each vector of elements, and then those of the structure.
  nb::list encode(const nb::handle& whole) const;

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
