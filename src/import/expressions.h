#pragma once

// Reads tensor expressions, which `python/tenon/te` has checked and flattened.

#include <map>

#include "graph/builder.h"

namespace tenon {

/// A scalar or a tensor. Its operands are the positions of earlier terms.
///
/// | `kind`       | Operands                    | `text`     | `number`            |
/// |--------------|-----------------------------|------------|---------------------|
/// | `input`      |                             |            | Its position        |
/// | `constant`   |                             |            | Its position        |
/// | `size`       | A tensor                    |            | The axis            |
/// | `same`       | Two sizes that must agree   | What it is |                     |
/// | `literal`    |                             | Its type   | Its value, or bits  |
/// | `axis`       | Its extent                  |            |                     |
/// | `load`       | A tensor, and indices       |            |                     |
/// | `cast`       | A scalar                    | The type   |                     |
/// | `where`      | A condition, and two arms   |            |                     |
/// | `call`       | Scalars                     | A function |                     |
/// | A reducer    | A body, axes, reduced axes  | Its name   | Its rank            |
struct Term {
  std::string kind;
  Integers operands;
  std::string text;
  int64_t number;
};

struct Definition {
  std::vector<Term> terms;
  std::vector<Tensor> constants;
  Integers outputs;
};

/// Adds a definition's formulas, with a check for each load that may be out of range. With
/// `names_origins`, each formula's origin is its own name, and otherwise it is the builder's.
Values add_definition(Builder& b, const Definition& definition, const Values& inputs,
                      bool names_origins = false);

using NodeAttribute = std::variant<int64_t, double, std::string, Integers, std::vector<double>,
                                   std::vector<std::string>, Tensor>;

/// Defines a custom operator, given its attributes and input types. An omitted input has no type.
using Definer = std::function<Definition(const std::vector<std::optional<TensorType>>& inputs,
                                         const std::map<std::string, NodeAttribute>& attributes)>;

}  // namespace tenon
