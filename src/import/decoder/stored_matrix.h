#pragma once

#include <map>
#include <nlohmann/json.hpp>

#include "graph/builder.h"
#include "support/file.h"

namespace tenon::decoder {

/// The files of one model, each mapped once.
using MappedFiles = std::map<std::string, Bytes>;

/// A constant matrix `[rows, columns]`, in floats or in one of GGUF's block formats. Blocks stay
/// quantised, as a tensor of codes and one for each factor of their scales.
class StoredMatrix {
 public:
  /// Gives the row of the file for each row of the matrix.
  using RowOrder = std::function<Expr(const Expr& row)>;

  /// `place` has the tensor's name, file, offset, format and shape, which must be `shape`. A vector
  /// counts as a matrix of one column.
  StoredMatrix(Builder& b, MappedFiles& files, const nlohmann::json& place, const Integers& shape,
               const RowOrder& order = {});

  int64_t rows() const { return rows_; }
  bool is_quantized() const { return !scale_.empty(); }
  /// The columns, as one extent or as those of the blocks, of a block's groups, and of a group.
  const Shape& column_extents() const { return extents_; }
  /// An element as a float32. `column` has an index for each of `column_extents`.
  Expr at(const Expr& row, const Exprs& column) const;

 private:
  void read_blocks(Value bytes, std::string_view format, const RowOrder& order);
  /// Computes a tensor now. Constant folding would refuse one that is larger than its source.
  Value evaluated(const Shape& shape, const Builder::Body& body);

  Builder& b_;
  int64_t rows_;
  int64_t columns_;
  Shape extents_;
  /// Floats or codes, with an axis for the rows and one for each of `extents_`.
  Value elements_;
  /// Each factor is `[rows, blocks]` or `[rows, blocks, groups]`.
  Values scale_;
  Values offset_;
};

}  // namespace tenon::decoder
