

#include "offload/dnnl/dnnl.h"
#include "ops/reduction.h"
#include "ops/window.h"
#include "support/ranges.h"

namespace tenon::offload::dnnl {
namespace {

using runtime::dnnl::kNone;
using runtime::dnnl::Operand;
using runtime::dnnl::Size;
using runtime::dnnl::Step;

class Planner {
 public:
  explicit Planner(Region& region) : region_(region), uses_(*region.composites[0].match.uses) {
    // Argument 0 of the call is the plan itself.
    for (const Value value : concat(region.inputs, region.outputs))
      arguments_.emplace(value.id, std::ssize(arguments_) + 1);
  }

  Tensor run() && {
    for (const Composite& composite : region_.composites)
      steps_.push_back(step_for(composite.match));
    const runtime::dnnl::Plan head{std::ssize(region_.sizes), std::ssize(tensors_),
                                   std::ssize(steps_)};
    std::string bytes;
    const auto append = [&](const auto* first, size_t count) {
      bytes.append(reinterpret_cast<const char*>(first), count * sizeof(*first));
    };
    append(&head, 1);
    append(tensors_.data(), tensors_.size());
    append(steps_.data(), steps_.size());
    return Tensor::copy_of(DType::Int64, {std::ssize(bytes) / 8}, bytes.data());
  }

 private:
  Step step_for(const Match& match) {
    const Node& head = *match.nodes[0];
    const size_t rank = shape(match.value).size();
    Step step{};
    step.source = operand(head.inputs[0], rank);
    step.result = operand(match.value, rank);
    std::vector<Tail> tail = tail_of(match);
    if (const auto* conv = head.as<ops::Conv>()) {
      step.algorithm = Algorithm::Direct;
      Shape filter = shape(head.inputs[1]);
      if (conv->groups > 1)
        filter = concat({conv->groups, floor_div(filter[0], conv->groups)}, drop(filter, 1));
      step.weights = operand(head.inputs[1], filter);
      if (head.inputs.size() > 2) step.bias = operand(head.inputs[2], 1);
      set_window(step, conv->window);
    } else if (const auto* pool = head.as<ops::Pool>()) {
      add_pool(step, *pool, shape(head.inputs[0]), shape(match.value));
    } else if (head.as<ops::Mean>() != nullptr) {
      step.algorithm = Algorithm::AveragePool;
      encode(step.window, drop(shape(head.inputs[0]), 2));
      std::ranges::fill(step.strides, 1);
    } else {
      step.algorithm = Algorithm::MatMul;
      step.weights = operand(head.inputs[1], rank);
      // Every matmul implementation in oneDNN supports a bias, but not every one supports post-ops.
      if (!tail.empty() && as_post_op(*tail[0].node)->algorithm == Algorithm::Add &&
          shape(tail[0].operand) == Shape{shape(match.value).back()}) {
        step.bias = operand(tail[0].operand, rank);
        tail = drop(tail, 1);
      }
    }
    for (const auto& [node, other] : tail) {
      const auto [algorithm, alpha, beta] = *as_post_op(*node);
      step.post_ops[step.post_op_count++] = {
          algorithm, other.defined() ? operand(other, rank) : Operand{}, alpha, beta};
    }
    return step;
  }

  void add_pool(Step& step, const ops::Pool& pool, const Shape& input, const Shape& result) {
    step.algorithm = pool.kind == ops::PoolKind::Max       ? Algorithm::MaxPool
                     : pool.kind == ops::PoolKind::Average ? Algorithm::AveragePool
                                                           : Algorithm::PaddedAveragePool;
    encode(step.window, to_exprs(pool.size));
    ops::Window window = pool.window;
    // oneDNN refuses a dilation larger than the input, even for a window of one tap.
    for (size_t axis = 0; axis < pool.size.size(); ++axis) {
      if (pool.size[axis] == 1) window.dilations[axis] = 1;
    }
    // oneDNN always rounds down, so the padding reaches as far as the last window does.
    for (size_t axis = 0; pool.round_up && axis < pool.size.size(); ++axis) {
      const Expr end = (result[axis + 2] - 1) * window.strides[axis] + pool.size[axis];
      window.after[axis] = max(end - input[axis + 2] - window.before[axis], 0);
    }
    set_window(step, window);
  }

  void set_window(Step& step, const ops::Window& window) {
    encode(step.strides, to_exprs(window.strides));
    encode(step.gaps, map(window.dilations, [](int64_t dilation) { return Expr(dilation - 1); }));
    encode(step.before, window.before);
    encode(step.after, window.after);
  }

  /// Describes `value` as an operand, with leading axes of size 1 added up to `rank`.
  Operand operand(Value value, size_t rank) {
    return operand(value, concat(Shape(rank - shape(value).size(), 1), shape(value)));
  }

  Operand operand(Value value, const Shape& sizes) {
    const auto [entry, is_new] = numbers_.try_emplace(value.id, std::ssize(tensors_));
    if (is_new) {
      const auto found = arguments_.find(value.id);
      tensors_.push_back(
          {found != arguments_.end() ? found->second : kNone, uses_.is_fixed(value) ? 1 : 0, 0, 0});
    }
    if (sizes != shape(value)) tensors_[entry->second].is_reshaped = 1;
    tensors_[entry->second].last_use = std::ssize(steps_);
    Operand result{entry->second, std::ssize(sizes), {}};
    encode(result.shape, sizes);
    return result;
  }

  void encode(Size* target, const Exprs& sizes) {
    for (const Expr& size : sizes) {
      if (!size.is_constant() && !contains(region_.sizes, size)) region_.sizes.push_back(size);
      const int64_t position = std::ranges::find(region_.sizes, size) - region_.sizes.begin();
      *target++ = size.as_integer().value_or(~position);
    }
  }

  const Shape& shape(Value value) const { return uses_.graph().type(value).shape; }

  Region& region_;
  const Uses& uses_;
  /// These map a value's id to its position among the call's arguments, and in `tensors_`.
  std::map<int, int64_t> arguments_;
  std::map<int, int64_t> numbers_;
  std::vector<runtime::dnnl::Tensor> tensors_;
  std::vector<Step> steps_;
};

}  // namespace

Tensor plan_for(Region& region) { return Planner(region).run(); }

}  // namespace tenon::offload::dnnl
