#include "interpreter/evaluate.h"

#include "expr/arithmetic.h"
#include "expr/scalar.h"
#include "expr/walk.h"
#include "graph/printer.h"
#include "interpreter/block_program.h"
#include "support/parallel.h"
#include "support/ranges.h"

namespace tenon {
namespace {

/// A block is long enough to hide the cost of dispatch, and short enough to keep operands in cache.
constexpr int64_t kBlockSize = 1024;
/// Less work than this is not worth a thread.
constexpr int64_t kLeastWorkOfAThread = int64_t{1} << 18;

int64_t extent_of(const Expr& one) {
  ensure(one.extent().is_constant(), "an evaluated formula has no symbols");
  return one.extent().bounds().low;
}

/// A formula's elements as blocks. A run of blocks, the last of them maybe short, covers one axis
/// and all the axes after it.
struct Blocks {
  Exprs outer;
  Exprs inner;
  Expr body;
  int64_t size = 1;
  int64_t run_length = 1;

  int64_t per_run() const { return ceil_div(run_length, size); }
};

Blocks split_into_blocks(const Exprs& axes, const Expr& body) {
  Blocks blocks{.outer = axes, .inner = {}, .body = body};
  while (!blocks.outer.empty() && blocks.size == blocks.run_length &&
         blocks.size * 2 <= kBlockSize) {
    const Expr last = blocks.outer.back();
    const int64_t extent = extent_of(last);
    const int64_t pieces = ceil_div(extent, kBlockSize / blocks.size);
    const int64_t step = ceil_div(extent, pieces);
    const Expr piece = axis("piece", pieces);
    const Expr within = axis("within", step);
    blocks.body = substitute(blocks.body, {{last, piece * step + within}});
    blocks.inner.insert(blocks.inner.begin(), within);
    blocks.outer.pop_back();
    blocks.run_length *= extent;
    blocks.size *= step;
    if (pieces == 1) continue;
    blocks.outer.push_back(piece);
    break;
  }
  return blocks;
}

/// Sets `position[begin..end)` to the coordinates of the `number`th point of `axes[begin..end)`.
void seek(Integers& position, const Integers& extents, size_t begin, size_t end, int64_t number) {
  for (size_t i = end; i-- > begin;) {
    position[i] = number % extents[i];
    number /= extents[i];
  }
}

/// The order in which to walk the outer axes. Those that no load depends on run fastest, so that a
/// transform of weights loads them once for all of its points.
Integers walking_order(const Blocks& blocks) {
  const Exprs parts = subexpressions({blocks.body});
  Integers order = iota(0, std::ssize(blocks.outer));
  const Integers keys = map(blocks.outer, [&](const Expr& one) -> int64_t {
    const Exprs changed = filter(parts, [&](const Expr& part) { return depends_on(part, one); });
    return std::ranges::any_of(changed, [](const Expr& part) { return part.is(Kind::Load); })
               ? INT64_MIN
               : -std::ssize(changed);
  });
  std::ranges::sort(order, {}, [&](int64_t i) { return std::pair(keys[i], i); });
  return order;
}

template <typename Stored>
void evaluate_blocks(const Formula& formula, const Blocks& blocks, const TensorLookup& tensors,
                     std::pair<int64_t, int64_t> range, std::byte* result) {
  using Held = scalar::Holder<Stored>;
  const Exprs outer = concat(blocks.outer, formula.reduce_axes);
  const Integers extents = map(outer, extent_of);
  const int64_t terms = element_count(drop(extents, blocks.outer.size()));
  BlockProgram program(blocks.body, blocks.inner, outer, tensors);
  Integers position(outer.size());
  std::vector<Held> totals(blocks.size);

  const size_t rank = blocks.outer.size();
  const Integers order = walking_order(blocks);
  const Integers walked_extents = permute(extents, order);
  Integers walked(rank);
  for (int64_t step = range.first; step < range.second; ++step) {
    seek(walked, walked_extents, 0, rank, step);
    for (size_t i = 0; i < rank; ++i) position[order[i]] = walked[i];
    int64_t block = 0;
    for (size_t i = 0; i < rank; ++i) block = (block * extents[i]) + position[i];
    seek(position, extents, blocks.outer.size(), outer.size(), 0);
    const auto* values = static_cast<const Held*>(program.run(position));
    if (terms > 1) {
      std::copy_n(values, blocks.size, totals.begin());
      scalar::with_binary<Held>(
          operation_of(formula.reducer), formula.body.type(), [&](auto combine) {
            for (int64_t term = 1; term < terms; ++term) {
              seek(position, extents, blocks.outer.size(), outer.size(), term);
              values = static_cast<const Held*>(program.run(position));
              for (int64_t i = 0; i < blocks.size; ++i) totals[i] = combine(totals[i], values[i]);
            }
          });
      values = totals.data();
    }
    const int64_t into_run = block % blocks.per_run() * blocks.size;
    const int64_t start = (block / blocks.per_run() * blocks.run_length) + into_run;
    const int64_t count = std::min(blocks.size, blocks.run_length - into_run);
    for (int64_t i = 0; i < count; ++i) scalar::write<Stored>(result, start + i, values[i]);
  }
}

}  // namespace

void evaluate_into(const Formula& formula, const TensorLookup& tensors, std::byte* result) {
  const int64_t size = element_count(map(formula.axes, extent_of));
  const int64_t terms = element_count(map(formula.reduce_axes, extent_of));
  if (size == 0) return;
  if (terms == 0) {
    evaluate_into({formula.axes, identity(formula.reducer, formula.body.type())}, tensors, result);
    return;
  }
  const Expr flat = rewrite_loads(formula.body, [&](const Expr& access) {
    if (access.operands().size() == 1) return access;
    const Exprs shape = to_exprs(tensors(access.source()).shape());
    return load(access.type(), access.source(), {flatten(access.operands(), shape)});
  });
  const Blocks blocks = split_into_blocks(formula.axes, flat);
  const int64_t count = element_count(map(blocks.outer, extent_of));
  const bool is_large = size >= ceil_div(2 * kLeastWorkOfAThread, terms);
  const int64_t parts = is_large ? std::min<int64_t>(compiler_threads(), count) : 1;
  parallel_for(parts, [&](int64_t part) {
    scalar::with_storage(formula.body.type(), [&]<typename Stored>(Stored) {
      const std::pair range(count * part / parts, count * (part + 1) / parts);
      evaluate_blocks<Stored>(formula, blocks, tensors, range, result);
    });
  });
}

Tensor evaluate(const Formula& formula, const TensorLookup& tensors) {
  return Tensor::filled(formula.body.type(), map(formula.axes, extent_of),
                        [&](std::byte* data) { evaluate_into(formula, tensors, data); });
}

std::string identity_of(const Tensor& tensor) {
  return text("{}[{}]@{}", tensor.dtype(), join(tensor.shape(), ","),
              static_cast<const void*>(tensor.bytes().data()));
}

std::string identity_of(const Formula& formula, const TensorLookup& tensors) {
  ExprPrinter printer([&](int source) { return identity_of(tensors(source)); });
  std::string result = print_axes(printer, formula.axes);
  result += text(" {} {} ", formula.reducer, print_axes(printer, formula.reduce_axes));
  return result + printer(formula.body);
}

}  // namespace tenon
