#include "kernel/cost.h"

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "graph/attention.h"
#include "kernel/block_product.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr int64_t kCostOfAFunction = 12;

/// Calls `visit` with each nest, and the number of its points.
void for_each_nest(const Kernel& kernel,
                   const std::function<void(const Nest&, const Expr&)>& visit) {
  for (const Stage& stage : kernel.stages) {
    const Expr rows = stage.row.defined() ? stage.row.extent() : 1;
    for (const Nest& nest : stage.nests) visit(nest, rows * product(extents_of(nest.axes)));
  }
}

bool is_primitive(const Kernel& kernel, Primitive::Algorithm algorithm) {
  return kernel.primitive && kernel.primitive->algorithm == algorithm;
}

/// The bits that an element takes once it is packed, which for codes may be fewer than its type's.
int packed_bits(const Kernel& kernel, int buffer) {
  const KernelBuffer& own = kernel.buffers[buffer];
  for (const Stage& stage : kernel.stages) {
    const auto contraction = as_contraction(kernel, stage);
    if (!contraction || contraction->rhs.load().source() != buffer) continue;
    if (stage.rounds_lhs) return as_block_product(kernel, stage).value().bits;
    if (contraction->rhs.type == DType::Float32 && !contraction->has_scaled_codes() &&
        code_storage(own, 1).first == 4)
      return 4;
  }
  return 8 * byte_size(own.dtype);
}

}  // namespace

int64_t count_operations(const Exprs& exprs) {
  int64_t total = 0;
  for (const Expr& part : subexpressions(exprs)) {
    if (part.type() == DType::Index || part.kind() <= Kind::Load) continue;
    if (is_transcendental(part.kind()) || part.is(Kind::Pow)) {
      total += kCostOfAFunction;
    } else if (!part.is(Kind::Guarded) && part.type() != DType::Bool) {
      total += part.is(Kind::MulAdd) ? 2 : 1;
    }
  }
  return total;
}

Expr count_operations(const Kernel& kernel) {
  if (is_primitive(kernel, Primitive::Algorithm::Update)) return kernel.buffers[2].size;
  if (is_primitive(kernel, Primitive::Algorithm::Attend)) {
    // This takes the mask for a causal one, which hides a triangle of the scores.
    const Attention attention = Attention::of(*kernel.primitive);
    const Expr hidden = min(floor_div(attention.rows, attention.heads), attention.keys);
    return attention.groups * attention.rows * (2 * attention.keys - hidden) *
           (attention.width + attention.value_width);
  }
  if (is_primitive(kernel, Primitive::Algorithm::Suppress))
    return kernel.buffers.back().size * kCostOfAFunction * kCostOfAFunction;
  Expr total = kernel.primitive ? kernel.buffers[0].size * kCostOfAFunction : 0;
  for_each_nest(kernel, [&](const Nest& nest, const Expr& points) {
    Expr each = count_operations(map(nest.writes, &Write::value));
    if (nest.is_reduction()) {
      // A contraction's operands are dequantised once for many terms.
      const int64_t term = nest.term.is(Kind::Contract) ? 1 : count_operations(Exprs{nest.term});
      each = each + product(extents_of(nest.reduce_axes)) * (1 + term);
    }
    total = total + points * each;
  });
  return total;
}

Expr count_bytes(const Kernel& kernel) {
  Exprs touches(kernel.buffers.size(), kernel.primitive ? kLargestSize : 0);
  if (is_primitive(kernel, Primitive::Algorithm::Update)) {
    touches.front() = 0;
    touches.back() = kernel.buffers[2].size;
  } else if (is_primitive(kernel, Primitive::Algorithm::Attend)) {
    const Attention attention = Attention::of(*kernel.primitive);
    touches[Attention::Keys] = attention.groups * attention.keys * attention.width;
    touches[Attention::Values] = attention.groups * attention.keys * attention.value_width;
  }
  for_each_nest(kernel, [&](const Nest& nest, const Expr& points) {
    for (const Write& write : nest.writes) touches[write.buffer] = touches[write.buffer] + points;
    for (const Expr& access : nest.loads()) {
      Expr& count = touches[access.source()];
      count = count + points * product(extents_of(nest.reduce_axes));
    }
  });
  Expr total = 0;
  for (size_t i = 0; i < touches.size(); ++i) {
    const KernelBuffer& buffer = kernel.buffers[i];
    if (buffer.role <= KernelBuffer::Role::Output)
      total = total +
              floor_div(min(buffer.size, touches[i]) * packed_bits(kernel, static_cast<int>(i)), 8);
  }
  return total;
}

bool may_have_long_tasks(const Kernel& kernel) {
  constexpr int64_t kMostQuickItems = int64_t{1} << 16;
  constexpr int64_t kMostQuickTerms = int64_t{1} << 24;
  if (kernel.primitive) {
    const Primitive::Algorithm algorithm = kernel.primitive->algorithm;
    return (algorithm == Primitive::Algorithm::Sort ||
            algorithm == Primitive::Algorithm::Suppress) &&
           kernel.shapes[0].back().bounds().high > kMostQuickItems;
  }
  bool is_long = false;
  for_each_nest(kernel, [&](const Nest& nest, const Expr& /*points*/) {
    if (product(extents_of(nest.reduce_axes)).bounds().high <= kMostQuickTerms) return;
    is_long |= std::ranges::none_of(loads_in(nest.term), [&](const Expr& access) {
      return std::ranges::all_of(nest.reduce_axes,
                                 [&](const Expr& one) { return depends_on(access, one); });
    });
  });
  return is_long;
}

}  // namespace tenon
