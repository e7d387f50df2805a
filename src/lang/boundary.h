#pragma once

// Serialisation of data values at an entry's inputs and outputs. A value crosses as plain tensors:
// a vector of its elements for each element type, and one of its structure (`docs/artefacts.md`).
// The converters are generated as graphs, so every executor shares them. They check what they read.

#include "lang/elaborator.h"

namespace tenon::lang {

/// Builds the converters for one input or output. It must outlive the elaborator's `finish`.
class Boundary {
 public:
  /// `label` names the input or output in errors.
  Boundary(Elaborator& elaborator, const Type& type, Origin label);

  /// The type of each element vector. The structure vector follows those vectors.
  const std::vector<DType>& element_types() const { return element_types_; }
  std::string types_as_json() const;

  Item decode(const Values& vectors);
  Values encode(const Item& item);

 private:
  struct Reader;

  void collect(const Type& type);
  size_t vector_for(DType dtype) const;
  Request request(std::string_view name, const Type& type, Type result,
                  std::function<Item(const Items&)> body) const;

  Item read(const Type& type, Reader& reader);
  Item read_tensor(const TensorType& type, Reader& reader);
  Item read_constructor(const Type& type, const Items& state);
  Item call_read_cells(const Type& list, const Items& arguments);
  Item read_cells(const Type& list, const Items& arguments);
  Type read_result(const Type& type) const;

  /// Serialises `item`. For each output vector, `pieces` lists the parts so far, last first.
  void write(const Item& item, const Type& type, Items& pieces);
  Item call_write(const Item& object, const Items& pieces);
  Item write_constructor(const Item& object, const Items& before);
  void push(Items& pieces, size_t vector, Value piece);

  Elaborator& e_;
  Origin label_;
  /// Every type within the value, starting with its own.
  Types types_;
  std::vector<DType> element_types_;
};

}  // namespace tenon::lang
