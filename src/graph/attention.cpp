#include "graph/attention.h"

#include "expr/arithmetic.h"

namespace tenon {

Expr Attention::parts() const { return select(rows <= kMostRowsToSplit, kPartsOfASplit, 1); }

Primitive Attention::primitive() const {
  return {Primitive::Algorithm::Attend,
          {DType::Float32, {groups, rows, parts(), value_width + 2}},
          {product, group, key, row},
          score,
          {heads, keys, width, key_stride, value_stride}};
}

Attention Attention::of(const Primitive& primitive) {
  const Shape& result = primitive.result.shape;
  const Exprs& sizes = primitive.sizes;
  return {.groups = result[0],
          .rows = result[1],
          .heads = sizes[0].bounds().low,
          .keys = sizes[1],
          .width = sizes[2].bounds().low,
          .value_width = result[3].bounds().low - 2,
          .key_stride = sizes[3],
          .value_stride = sizes[4],
          .score = primitive.combine,
          .product = primitive.operands[0],
          .group = primitive.operands[1],
          .key = primitive.operands[2],
          .row = primitive.operands[3]};
}

}  // namespace tenon
