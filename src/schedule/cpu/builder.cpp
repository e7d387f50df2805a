#include "expr/indirection.h"
#include "expr/narrow.h"
#include "schedule/cpu/templates.h"
#include "support/ranges.h"

namespace tenon::cpu {
namespace {

/// A function such as exp is one long dependency chain, whose latency other vectors can hide.
constexpr int kInterleavedVectors = 4;

/// Whether the nest stores bytes or 16-bit floats. Several vectors narrow with fewer shuffles and
/// stores for each.
bool narrows(const Nest& nest) {
  return std::ranges::any_of(nest.writes, [](const Write& write) {
    return info(write.value.type()).bits == 8 || is_16_bit_float(write.value.type());
  });
}

int preferred_interleave(const Nest& nest, const Target& target) {
  const Exprs parts = subexpressions(map(nest.writes, &Write::value));
  const auto is_polynomial = [](const Expr& part) {
    return part.type() == DType::Float32 && part.kind() >= Kind::Exp && part.kind() <= Kind::Tanh;
  };
  const auto is_irregular = [&](const Expr& part) {
    if (nest.axes.empty() || !depends_on(part, nest.axes.back())) return false;
    return part.is(Kind::Guarded)
               ? depends_on(part.operand(0), nest.axes.back())
               : part.is(Kind::Load) && stride_along(part.operand(0), nest.axes.back()) != Expr(1);
  };
  const auto functions = std::ranges::count_if(parts, is_polynomial);
  const bool interleaves =
      ((functions > 0 || narrows(nest)) && std::ranges::none_of(parts, is_irregular)) ||
      chases_indices(map(nest.writes, &Write::value));
  int vectors = interleaves ? kInterleavedVectors / (functions > 2 ? 2 : 1) : 1;
  vectors = std::min(vectors, target.processor.most_interleaved);
  // An upsampling divides the position by its scale. If each iteration starts at a multiple of that
  // divisor, its lanes need no division.
  for (const Expr& part : parts) {
    const bool divides = part.is(Kind::FloorDiv) && !nest.axes.empty() &&
                         part.type() == DType::Index && depends_on(part, nest.axes.back());
    const int64_t divisor = divides ? part.operand(1).as_integer().value_or(0) : 0;
    if (divisor == 3 || divisor == 5) vectors = static_cast<int>(divisor);
  }
  return vectors;
}

}  // namespace

int ScheduleBuilder::width_for(DType type) const {
  return target.processor.lanes_of(std::max(byte_size(type), 4));
}

Interval ScheduleBuilder::range_of(const Expr& view) const {
  return view.is(Kind::Load) ? kernel.buffers[view.source()].range : Interval{};
}

void ScheduleBuilder::tasks(const Exprs& extents, const std::function<void(const Exprs&)>& body) {
  if (only_decides) return;
  part ? b.loops(make_axes("t", extents), body) : body(b.tasks(extents));
}

void ScheduleBuilder::fill_once(const Expr& block, const loop::Builder::Emit& fill) {
  const int tag = b.add_buffer("held_block", DType::Index, 1, loop::Buffer::Space::ThreadTag);
  b.when(!equal(b.load(tag, 0), block + 1), [&] {
    b.store(tag, 0, block + 1);
    fill();
  });
}

Expr ScheduleBuilder::pack_strided_constants(const Expr& expr, const Exprs& axes) {
  return rewrite_loads(expr, [&](const Expr& access) {
    const Expr& position = access.operand(0);
    if (!is_constant(access.source()) || position.has_loads()) return access;
    const auto stride = stride_along(position, axes.back());
    if (stride == Expr(0) || stride == Expr(1)) return access;
    const Formula packed{filter(axes, [&](const Expr& one) { return depends_on(position, one); }),
                         access};
    const Expr size = product(extents_of(packed.axes));
    if (!packed.symbols().empty() || !(size <= kernel.buffers[access.source()].size).is_true())
      return access;
    return b.load(pack(packed), flatten(packed.axes, extents_of(packed.axes)));
  });
}

void ScheduleBuilder::decide_interleave(const Nest& nest) {
  const int preferred = preferred_interleave(nest, target);
  const auto chosen = static_cast<int>(decider.choose("interleave", preferred, {1, 2, 4}));
  if (chosen != preferred) interleave = chosen;
}

void ScheduleBuilder::write_contiguous(const Nest& nest, const Expr& count,
                                       const std::function<Substitution(const Expr&)>& at) {
  int vectors = interleave.value_or(preferred_interleave(nest, target));
  // A row of a register tile is often three vectors, which is too short for an iteration of four.
  // `overlapping_loop` would take two and then one, and the last would wait on its polynomial
  // alone. One iteration of three avoids that, but LLVM builds the values that its vectors share
  // from scalars, at a cost for each lane. So it is used only for the 8 lanes of AVX2.
  constexpr int kLanesForThree = 8;
  const int lanes = width_for(DType::Float32);
  if (vectors == kInterleavedVectors && !narrows(nest) && lanes == kLanesForThree &&
      count == 3 * lanes)
    vectors = 3;
  b.overlapping_loop(count, lanes, vectors, [&](const Expr& element) { write(nest, at(element)); });
}

}  // namespace tenon::cpu
