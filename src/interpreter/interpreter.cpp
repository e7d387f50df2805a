#include "interpreter/interpreter.h"

#include <malloc.h>

#include <deque>
#include <random>

#include "graph/entropy.h"
#include "graph/rewrite.h"
#include "graph/signature.h"
#include "interpreter/evaluate.h"
#include "interpreter/primitives.h"
#include "runtime/limits.h"
#include "support/chains.h"
#include "support/error.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Tensors = std::vector<Tensor>;

/// An object passes as a tensor of `DType::Object` whose data is one of these.
struct Object {
  int64_t tag;
  Tensors fields;
  Object* next_to_delete = nullptr;
};

Tensor make_object(int64_t tag, Tensors fields) {
  const std::shared_ptr<const Object> object(new Object{tag, std::move(fields)},
                                             delete_iteratively<Object>);
  return {DType::Object, {}, {object, reinterpret_cast<const std::byte*>(object.get())}};
}

const Object& as_object(const Tensor& tensor) {
  return *reinterpret_cast<const Object*>(tensor.bytes().data());
}

/// Concatenates two tensors along axis 0.
Tensor join_rows(const Tensor& front, const Tensor& back) {
  Integers shape = front.shape();
  shape[0] += back.shape()[0];
  return Tensor::filled(front.dtype(), shape, [&](std::byte* data) {
    std::ranges::copy(back.bytes(), std::ranges::copy(front.bytes(), data).out);
  });
}

Expr draw_entropy() {
  std::random_device source;
  return integer(DType::UInt64,
                 static_cast<int64_t>(std::uniform_int_distribution<uint64_t>()(source)));
}

/// A graph to run.
struct Activation {
  const Graph* graph;
  /// A constant for each symbol that is bound around the graph.
  Substitution symbols;
  Tensors inputs;
};

struct Plan {
  explicit Plan(const Graph& graph) : uses(graph), requirements(plan_requirements(graph)) {}

  Uses uses;
  RequirementPlan requirements;
};

/// One run of an entry. Branches and calls nest on the heap, and those in tail position do not
/// nest.
struct Run {
  Tensors execute(Activation first);
  /// Stops a recursion that holds too much.
  void check_memory();

  const std::vector<Function>& functions;
  int64_t calls = 0;
  /// The bytes of the values made since memory was last measured. Measuring is slow, so it is rare.
  int64_t new_bytes = 0;
  std::optional<int64_t> held_before = {};
  std::unordered_map<const Graph*, Plan> plans = {};
};

/// One run of one graph.
class Frame {
 public:
  Frame(Run& run, Activation activation)
      : run_(run),
        graph_(*activation.graph),
        plan_(run.plans.try_emplace(&graph_, graph_).first->second),
        symbols_(std::move(activation.symbols)),
        values_(graph_.types.size()) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i)
      values_[graph_.inputs[i].value.id] = std::move(activation.inputs[i]);
  }

  /// Runs to the end, or returns the next graph to run, whose results must be passed to `resume`.
  std::optional<Activation> advance() {
    if (next_ == 0) check(plan_.requirements[nullptr]);
    while (next_ < graph_.nodes.size()) {
      check_stop();
      const Node& node = graph_.nodes[next_];
      if (const auto* branch = node.as<If>()) return enter(*branch, node);
      if (const auto* call = node.as<Invoke>()) return enter(*call, node);
      finish(std::visit([&](const auto& action) { return step(action, node); }, node.action));
    }
    return std::nullopt;
  }

  void resume(const Tensors& results) {
    const Node& node = graph_.nodes[next_];
    const auto* branch = node.as<If>();
    bind_sizes(node, branch != nullptr ? branch->results : node.as<Invoke>()->results, results);
    finish(results);
  }

  bool is_at_tail() const { return is_tail(graph_, plan_.requirements, graph_.nodes[next_]); }
  Tensors results() const { return tensors(map(graph_.outputs, &Port::value)); }

  void check(const std::vector<Requirement>& requirements) const {
    for (const Requirement& requirement : requirements) {
      if (!known(requirement.condition).is_true()) stop(requirement.message);
    }
  }

 private:
  void finish(const Tensors& results) {
    const Node& node = graph_.nodes[next_++];
    constexpr int64_t kOverhead = 256;
    for (size_t i = 0; i < results.size(); ++i) {
      values_[node.outputs[i].id] = results[i];
      run_.new_bytes +=
          kOverhead + (node.as<Formula>() != nullptr ? std::ssize(results[i].bytes()) : 0);
    }
    check(plan_.requirements[&node]);
    for (const Value input : node.inputs) {
      if (plan_.uses.readers(input).back() == &node && !plan_.uses.is_output(input))
        values_[input.id].reset();
    }
  }

  Activation enter(const If& branch, const Node& node) const {
    const bool holds = known(branch.condition).is_true();
    const size_t first_inputs = node.bodies[0]->inputs.size();
    return {node.bodies[holds ? 0 : 1].get(), symbols_,
            tensors(holds ? take(node.inputs, first_inputs) : drop(node.inputs, first_inputs))};
  }

  Activation enter(const Invoke& call, const Node& node) const {
    run_.check_memory();
    Activation callee{&run_.functions[call.function].graph, {}, tensors(node.inputs)};
    for (size_t i = 0; i < callee.inputs.size(); ++i) {
      const Shape& shape = callee.graph->inputs[i].type.shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (!shape[axis].is_constant())
          callee.symbols[shape[axis]] = callee.inputs[i].shape()[axis];
      }
    }
    return callee;
  }

  static Tensors step(const Tensor& constant, const Node& /*node*/) { return {constant}; }
  static Tensors step(const auto& /*action*/, const Node& /*node*/) {
    internal_error("an operator is not expanded");
  }

  Tensors step(Formula formula, const Node& /*node*/) const {
    Substitution fixed;
    for (const Expr& symbol : formula.symbols()) fixed.emplace(symbol, known(symbol));
    for (Exprs* axes : {&formula.axes, &formula.reduce_axes}) {
      for (Expr& one : *axes)
        one = fixed.emplace(one, axis(one.name(), known(one.extent()))).first->second;
    }
    formula.body = substitute(formula.body, fixed);
    return {evaluate(formula, [&](int id) -> const Tensor& { return tensor({id}); })};
  }

  Tensors step(Primitive primitive, const Node& node) const {
    for (Expr& size : primitive.result.shape) size = known(size);
    for (Expr& size : primitive.sizes) size = known(size);
    if (primitive.combine.defined()) primitive.combine = known(primitive.combine);
    return {evaluate(primitive, tensors(node.inputs))};
  }

  Tensors step(const Assertion& assertion, const Node& node) const {
    if (!element_of(tensor(node.inputs[0]), 0).is_true()) stop(assertion.message);
    return {};
  }

  Tensors step(const Read& /*read*/, const Node& node) {
    const Tensor& source = tensor(node.inputs[0]);
    for (int64_t i = 0; i < std::ssize(node.binds); ++i) {
      symbols_[node.binds[i]] = source.dtype() == DType::Object
                                    ? Expr(as_object(source).tag)
                                    : cast(node.binds[i].type(), element_of(source, i));
    }
    return {};
  }

  Tensors step(const Construct& construct, const Node& node) const {
    return {make_object(construct.tag, tensors(node.inputs))};
  }

  Tensors step(const Unpack& unpack, const Node& node) {
    const Tensors& fields = as_object(tensor(node.inputs[0])).fields;
    bind_sizes(node, unpack.fields, fields);
    return fields;
  }

  Tensors step(const Loop& loop, const Node& node) {
    const Graph& body = *node.bodies[0];
    const int64_t limit = known(loop.limit).bounds().low;
    Tensors state = tensors(node.inputs);
    for (int64_t iteration = 0;; ++iteration) {
      bind_sizes(node, map(take(body.inputs, loop.appends.size()), &Port::type), state);
      if (iteration >= limit || (loop.is_conditional && element_of(state[0], 0).is_false())) break;
      check_stop();
      symbols_[loop.counter] = iteration;
      const Tensors next = run_.execute({&body, symbols_, state});
      for (size_t i = 0; i < next.size(); ++i)
        state[i] = loop.appends[i] ? join_rows(state[i], next[i]) : next[i];
    }
    return take(state, loop.appends.size());
  }

  void bind_sizes(const Node& node, const std::vector<TensorType>& types, const Tensors& values) {
    for (size_t i = 0; i < types.size(); ++i) {
      for (size_t axis = 0; axis < types[i].shape.size(); ++axis) {
        const Expr& size = types[i].shape[axis];
        if (contains(node.binds, size)) symbols_[size] = values[i].shape()[axis];
      }
    }
  }

  Expr known(const Expr& expr) const {
    Substitution used;
    for (const Expr& symbol : variables_in({expr})) {
      if (const auto entry = symbols_.find(symbol); entry != symbols_.end()) used.insert(*entry);
    }
    try {
      return substitute(expr, used);
    } catch (const Error& error) {
      // An overflow is now the fault of the inputs.
      if (error.kind() == ErrorKind::Model) throw Error(ErrorKind::Input, "a size is too large");
      throw;
    }
  }

  const Tensor& tensor(Value value) const { return values_[value.id].value(); }
  Tensors tensors(const Values& values) const {
    return map(values, [&](Value value) { return tensor(value); });
  }

  [[noreturn]] void stop(const Message& message) const {
    throw Error(ErrorKind::Input, "{}",
                message.render([&](const Expr& number) { return to_string(known(number)); }));
  }

  Run& run_;
  const Graph& graph_;
  Plan& plan_;
  Substitution symbols_;
  std::vector<std::optional<Tensor>> values_;
  size_t next_ = 0;
};

void Run::check_memory() {
  if (++calls <= runtime::kFewCalls || new_bytes < runtime::kMostHeldBytes / 16) return;
  new_bytes = 0;
  const struct mallinfo2 heap = mallinfo2();
  const auto held = static_cast<int64_t>(heap.uordblks + heap.hblkhd);
  held_before = held_before.value_or(held);
  if (held - *held_before > runtime::kMostHeldBytes) general_error(runtime::kHoldsTooMuch);
}

Tensors Run::execute(Activation first) {
  constexpr size_t kMostFrames = 300'000;
  std::deque<Frame> frames;
  frames.emplace_back(*this, std::move(first));
  while (true) {
    if (std::optional<Activation> inner = frames.back().advance()) {
      if (frames.back().is_at_tail()) frames.pop_back();
      if (frames.size() > kMostFrames)
        general_error("the recursion is too deep for the interpreter, and may not end");
      frames.emplace_back(*this, std::move(*inner));
      continue;
    }
    Tensors results = frames.back().results();
    frames.pop_back();
    if (frames.empty()) return results;
    frames.back().resume(results);
  }
}

}  // namespace

Interpreter::Interpreter(Module module, bool seeds_all)
    : module_(std::move(module)), seeds_all_(seeds_all) {
  for (Graph* graph : module_.graphs())
    *graph = apply_throughout(std::move(*graph), expand_operators);
}

Tensors Interpreter::run(const Tensors& inputs, size_t entry) const {
  const Graph& graph = module_.entries.at(entry).graph;
  const EntryPlan plan = plan_entry(graph);
  ensure(inputs.size() == graph.inputs.size(), "one tensor for each input");
  const Expr number = integer(DType::UInt64, runs_++);
  Substitution symbols{{run_number(), number},
                       {run_entropy(), seeds_all_ ? number : draw_entropy()}};
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType& type = graph.inputs[i].type;
    const Integers& shape = inputs[i].shape();
    ensure(inputs[i].dtype() == type.dtype && shape.size() == type.shape.size(),
           "the caller has checked each input's type and rank");
    for (size_t axis = 0; axis < shape.size(); ++axis)
      symbols.emplace(plan.sizes[i][axis], shape[axis]);
  }
  Run run{module_.functions};
  const Activation first{&graph, std::move(symbols), inputs};
  Frame(run, first).check(plan.requirements);
  return run.execute(first);
}

}  // namespace tenon
