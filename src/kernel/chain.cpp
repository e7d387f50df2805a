#include <array>

#include "expr/estimate.h"
#include "expr/narrow.h"
#include "expr/walk.h"
#include "kernel/classify.h"
#include "kernel/fuse.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Role = KernelBuffer::Role;
using Triple = std::array<const KernelCall*, 3>;

int buffer_of(const KernelCall& call, Value value) {
  return static_cast<int>(std::ranges::find(call.arguments, value) - call.arguments.begin());
}

/// The call's output, if it has just one.
Value only_output(const KernelCall& call) {
  const Values outputs = filter(call.arguments, [&](Value value) {
    return call.kernel.buffers[buffer_of(call, value)].role == Role::Output;
  });
  return outputs.size() == 1 ? outputs[0] : Value{};
}

/// The positions at which a call reads or writes a value.
Exprs positions_in(const KernelCall& call, Value value) {
  const int buffer = buffer_of(call, value);
  Exprs result;
  for (const Nest& nest : call.kernel.stages[0].nests) {
    for (const Write& write : nest.writes) {
      if (write.buffer == buffer) result.push_back(write.position);
    }
    for (const Expr& access : nest.loads()) {
      if (access.source() == buffer) result.push_back(access.operand(0));
    }
  }
  return result;
}

/// Whether the call touches a value only within the part, of `size` elements, numbered `part`.
bool stays_within(const KernelCall& call, Value value, const Expr& part, const Expr& size) {
  return std::ranges::all_of(positions_in(call, value), [&](const Expr& position) {
    return in_range(position - part * size, size).is_true();
  });
}

/// A contraction that reads or writes a value one row after another.
struct Sweep {
  Contraction contraction;
  Expr rows;
  Expr row_size;
};

std::optional<Sweep> sweep_of(const KernelCall& call, const Contraction& contraction, Value value,
                              const Expr& row_size) {
  const Exprs axes = concat(contraction.batch, contraction.rows);
  if (contraction.rows.empty() ||
      !stays_within(call, value, flatten(axes, extents_of(axes)), row_size))
    return std::nullopt;
  return Sweep{contraction, product(extents_of(axes)), row_size};
}

std::optional<Sweep> sweep_that_writes(const KernelCall& call, Value value) {
  const auto contraction = as_contraction(call.kernel, call.kernel.stages[0]);
  return contraction ? sweep_of(call, *contraction, value, contraction->column.extent())
                     : std::nullopt;
}

/// The call must read the value only as its lhs, and in place.
std::optional<Sweep> sweep_that_reads(const KernelCall& call, Value value) {
  const auto contraction = as_contraction(call.kernel, call.kernel.stages[0]);
  if (!contraction) return std::nullopt;
  const Exprs& depth = call.kernel.stages[0].nests[0].reduce_axes;
  const Expr lhs = contraction->lhs.view;
  // Any other quantised lhs would be dequantised by a packing, which is made before the chain runs.
  if (!contraction->lhs.is_plain() && !is_16_bit_float(lhs.type()) &&
      !contraction->multiplies_narrow_integers())
    return std::nullopt;
  if (!lhs.is(Kind::Load) || lhs.source() != buffer_of(call, value) || depth.size() != 1 ||
      contraction->rhs.load().source() == lhs.source() ||
      stride_along(lhs.operand(0), depth[0]) != Expr(1)) {
    return std::nullopt;
  }
  return sweep_of(call, *contraction, value, depth[0].extent());
}

/// A chain, and the sizes of a slab of each intermediate buffer.
struct Plan {
  Chain chain;
  Expr first_size;
  Expr second_size;
};

/// Plans attention. A slab is one query's row of scores, of probabilities or of results.
std::optional<Plan> plan_rows(const KernelCall& middle, Value from, Value to, const Sweep& first,
                              const Sweep& last) {
  const Expr& row = middle.kernel.stages[0].row;
  const Expr slabs = product(extents_of(first.contraction.rows));
  if (first.rows != row.extent() || last.rows != row.extent() ||
      slabs != product(extents_of(last.contraction.rows)) ||
      !stays_within(middle, from, row, first.row_size) ||
      !stays_within(middle, to, row, last.row_size)) {
    return std::nullopt;
  }
  return Plan{
      {product(extents_of(first.contraction.batch)), slabs, slabs}, first.row_size, last.row_size};
}

/// A window's index into one spatial axis of its input.
struct SpatialIndex {
  Expr index;
  /// The size of the axis. Undefined if the window never passes its end.
  Expr extent;
};

/// How a two-dimensional window reads a padded image.
struct PaddedImage {
  Expr position;
  SpatialIndex y;
  SpatialIndex x;
  /// The padding's tests, each of which is `0 <= index` or `index < extent`.
  Exprs tests;

  /// Whether the window reads the axis only within `extent`.
  bool stays_within(const SpatialIndex& spatial) const {
    return std::ranges::all_of(
        Exprs{0 <= spatial.index, spatial.index < spatial.extent},
        [&](const Expr& test) { return test.is_true() || contains(tests, test); });
  }
};

/// A kernel's buffers are flat, so only the padding's tests still hold the image's coordinates. The
/// nest's first reduction axis runs along y.
std::optional<PaddedImage> find_padded_image(const Nest& nest, int buffer) {
  const Exprs views = filter(subexpressions({nest.term}), [&](const Expr& part) {
    return part.is(Kind::Guarded) && part.operand(1).is(Kind::Load) &&
           part.operand(1).source() == buffer;
  });
  if (views.size() != 1) return std::nullopt;
  PaddedImage image{.position = views[0].operand(1).operand(0),
                    .tests = conjuncts(guard_of(views[0]))};
  for (const Expr& test : image.tests) {
    const bool is_upper = test.is(Kind::Less);
    if (!is_upper && !test.is(Kind::LessEqual)) return std::nullopt;
    const Expr& index = test.operand(is_upper ? 0 : 1);
    SpatialIndex& spatial = depends_on(index, nest.reduce_axes[0]) ? image.y : image.x;
    spatial.index = index;
    if (is_upper) spatial.extent = test.operand(1);
  }
  if (!image.y.index.defined() || !image.x.index.defined()) return std::nullopt;
  return image;
}

/// Plans an inverted residual block, whose middle stage is a window over channels-last images, with
/// the axes `[images], lines, pixels, channels`. A slab is a line of an image.
std::optional<Plan> plan_window(const KernelCall& middle, Value from, Value to, const Sweep& first,
                                const Sweep& last) {
  const Nest& nest = middle.kernel.stages[0].nests[0];
  const size_t rank = nest.axes.size();
  if (rank < 3 || rank > 4 || nest.reduce_axes.size() != 2 ||
      positions_in(middle, from).size() != 1 || !first.contraction.batch.empty() ||
      !last.contraction.batch.empty()) {
    return std::nullopt;
  }
  const Exprs images = take(nest.axes, rank - 3);
  const Expr groups = product(extents_of(images));
  const Expr& line = nest.axes[rank - 3];
  const Expr& tap = nest.reduce_axes[0];

  // The window must write whole lines in order, with a row of the last stage for each pixel.
  const Expr output_line = product(extents_of(drop(nest.axes, rank - 2)));
  if (last.row_size != nest.axes.back().extent() ||
      last.rows * last.row_size != groups * line.extent() * output_line ||
      positions_in(middle, to) != Exprs{flatten(nest.axes, extents_of(nest.axes))}) {
    return std::nullopt;
  }

  // It must read the input's lines `y = line * stride + start + tap`.
  auto image = find_padded_image(nest, buffer_of(middle, from));
  if (!image) return std::nullopt;
  SpatialIndex& y = image->y;
  SpatialIndex& x = image->x;
  const auto input_line = stride_along(image->position, tap);
  const auto stride = stride_along(y.index, line).value_or(0).as_integer();
  const auto start = substitute(y.index, {{line, 0}, {tap, 0}}).as_integer();
  const auto reach = tap.extent().as_integer();
  if (!input_line || !stride || !start || !reach || *stride < 1 || *start > 0 ||
      stride_along(y.index, tap) != Expr(1))
    return std::nullopt;

  // Each load must fall within the first stage's row for the pixel (y, x).
  if (!x.extent.defined()) x.extent = floor_div(*input_line, first.row_size);
  if (!y.extent.defined()) y.extent = floor_div(first.rows, groups * x.extent);
  const Expr pixel =
      (flatten(images, extents_of(images)) * y.extent + y.index) * x.extent + x.index;
  if (groups * y.extent * x.extent != first.rows || !image->stays_within(y) ||
      !image->stays_within(x) ||
      !in_range(image->position - pixel * first.row_size, first.row_size).is_true()) {
    return std::nullopt;
  }
  return Plan{
      {groups, y.extent, line.extent(), *stride, -*start, *reach}, *input_line, output_line};
}

/// Weights are read again for each block of slabs, so they must stay in cache. Blocks of an image
/// recompute the lines at their edges, which pays only if the whole image would not stay in cache.
bool is_profitable(const Triple& calls, const Plan& plan, const Target& target) {
  int64_t weight_bytes = 0;
  for (const Kernel* kernel : {&calls[0]->kernel, &calls[2]->kernel}) {
    const Contraction contraction = as_contraction(*kernel, kernel->stages[0]).value();
    const KernelBuffer& rhs = kernel->buffers[contraction.rhs.load().source()];
    if (rhs.role == Role::Constant) weight_bytes += estimate_size(rhs.size) * byte_size(rhs.dtype);
  }
  if (weight_bytes > target.processor.l2_bytes / 4) return false;
  if (calls[1]->kernel.stages[0].row.defined()) return true;
  const int element_bytes =
      byte_size(calls[0]->kernel.buffers[buffer_of(*calls[0], only_output(*calls[0]))].dtype);
  return !plan.first_size.is_constant() ||
         estimate_size(plan.first_size * plan.chain.first_slabs) * element_bytes >
             target.processor.l2_bytes;
}

KernelCall join_calls(const Triple& calls, const Plan& plan) {
  KernelCall result;
  for (const KernelCall* call : calls) {
    const auto renumber = [&](int buffer) {
      const int number = buffer_of(result, call->arguments[buffer]);
      if (number == std::ssize(result.arguments)) {
        result.arguments.push_back(call->arguments[buffer]);
        result.kernel.buffers.push_back(call->kernel.buffers[buffer]);
      }
      return number;
    };
    for (Nest& nest : result.kernel.stages.emplace_back(call->kernel.stages[0]).nests) {
      nest.transform([&](const Expr& expr) {
        return rewrite_loads(expr, [&](const Expr& access) {
          return load(access.type(), renumber(access.source()), access.operands());
        });
      });
      for (Write& write : nest.writes) write.buffer = renumber(write.buffer);
    }
    result.origins = concat(result.origins, filter(call->origins, [&](const Origin& origin) {
                              return !contains(result.origins, origin);
                            }));
  }
  const auto make_intermediate = [&](const KernelCall& writer, const Expr& size) {
    const int buffer = buffer_of(result, only_output(writer));
    result.kernel.buffers[buffer].size = size;
    result.kernel.buffers[buffer].role = Role::Intermediate;
    return buffer;
  };
  Chain chain = plan.chain;
  chain.first_intermediate = make_intermediate(*calls[0], plan.first_size);
  chain.second_intermediate = make_intermediate(*calls[1], plan.second_size);
  result.kernel.chain = chain;
  return result;
}

std::optional<KernelCall> try_chain(const Triple& calls, const Target& target) {
  const Value from = only_output(*calls[0]);
  const Value to = only_output(*calls[1]);
  const KernelCall& middle = *calls[1];
  const auto first = sweep_that_writes(*calls[0], from);
  const auto last = sweep_that_reads(*calls[2], to);
  if (!first || !last || as_contraction(middle.kernel, middle.kernel.stages[0]))
    return std::nullopt;
  const auto plan = (middle.kernel.stages[0].row.defined() ? plan_rows : plan_window)(
      middle, from, to, *first, *last);
  if (!plan || !is_profitable(calls, *plan, target)) return std::nullopt;
  return join_calls(calls, *plan);
}

class Chainer {
 public:
  explicit Chainer(FusedGraph& fused) : fused_(fused), users_(fused.graph.types.size()) {
    for (const Port& output : fused.graph.outputs) users_[output.value.id].push_back(kOutside);
    for (size_t step = 0; step < fused.steps.size(); ++step) {
      const auto* host = std::get_if<HostStep>(&fused.steps[step]);
      for (const Value value :
           host != nullptr ? fused.graph.nodes[host->node].inputs : call_at(step)->arguments)
        users_[value.id].push_back(step);
    }
  }

  void run(const Target& target) {
    // A chain runs in the place of its last stage, when all that it reads is ready.
    std::vector<std::vector<KernelCall>> replacements(fused_.steps.size());
    std::vector<bool> is_taken(fused_.steps.size());
    for (size_t first = 0; first < fused_.steps.size(); ++first) {
      const size_t middle = only_reader(first);
      const size_t last = only_reader(middle);
      if (!is_stage(last) || is_taken[first] || is_taken[middle] || is_taken[last]) continue;
      const Triple calls{call_at(first), call_at(middle), call_at(last)};
      auto chain = try_chain(calls, target);
      if (!chain) continue;
      is_taken[first] = is_taken[middle] = is_taken[last] = true;
      replacements[last] = with_gemv_apart(calls, std::move(*chain));
    }
    auto steps = std::exchange(fused_.steps, {});
    for (size_t step = 0; step < steps.size(); ++step) {
      if (!is_taken[step]) fused_.steps.push_back(std::move(steps[step]));
      for (KernelCall& call : replacements[step]) fused_.steps.emplace_back(std::move(call));
    }
  }

 private:
  static constexpr size_t kOutside = SIZE_MAX;

  const KernelCall* call_at(size_t step) const {
    return step == kOutside ? nullptr : std::get_if<KernelCall>(&fused_.steps[step]);
  }
  bool is_stage(size_t step) const {
    return call_at(step) != nullptr && !call_at(step)->kernel.primitive;
  }

  size_t only_reader(size_t step) const {
    const Value output = is_stage(step) ? only_output(*call_at(step)) : Value{};
    if (!output.defined()) return kOutside;
    const std::vector<size_t>& users = users_[output.id];
    if (users.size() != 2 || users[0] != step || !is_stage(users[1])) return kOutside;
    // The other user might write another piece of it.
    const KernelCall& call = *call_at(users[1]);
    return call.kernel.buffers[buffer_of(call, output)].role == Role::Input ? users[1] : kOutside;
  }

  /// Keeps the separate stages too, for a single query, where their GEMV kernels are faster.
  std::vector<KernelCall> with_gemv_apart(const Triple& calls, KernelCall chain) {
    const Expr is_gemv = gemv_condition(*calls[0]);
    if (is_gemv.is_false() || gemv_condition(*calls[2]) != is_gemv) return {std::move(chain)};
    // What passes between the stages takes room only if they run apart.
    for (const KernelCall* call : {calls[0], calls[1]}) {
      Expr& size = fused_.graph.types[only_output(*call).id].shape.at(0);
      size = select(is_gemv, size, 0);
    }
    std::vector<KernelCall> result = map(calls, [](const KernelCall* call) { return *call; });
    for (KernelCall& call : result) call.condition = is_gemv;
    chain.condition = !is_gemv;
    return concat(std::move(result), {chain});
  }

  FusedGraph& fused_;
  /// By value id, the steps that read or write it.
  std::vector<std::vector<size_t>> users_;
};

}  // namespace

void chain_kernels(FusedGraph& fused, const Target& target) {
  Chainer(fused).run(target);
  for (auto& step : fused.steps) {
    if (auto* host = std::get_if<HostStep>(&step)) {
      for (FusedGraph& body : host->bodies) chain_kernels(body, target);
    }
  }
}

}  // namespace tenon
