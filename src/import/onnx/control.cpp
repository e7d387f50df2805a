#include "import/onnx/control.h"

#include "import/onnx/converters.h"
#include "import/onnx/sequences.h"
#include "import/onnx/strings.h"
#include "ops/checks.h"
#include "ops/control.h"
#include "ops/movement.h"
#include "support/ranges.h"

namespace tenon::onnx {
namespace {

/// Thrown when a body changes an item's layout, so that the node must be built again.
struct StartAgain : std::exception {};

/// Thrown when a loop that was assumed to run a fixed count turns out to change its condition.
struct BecameConditional : std::exception {};

void require_numbers(const Item& item) {
  if (is_encoded(item)) unsupported("strings and maps cannot leave a branch or a loop");
}

/// The layouts of the items that pass through one branch or loop.
class ItemLayouts {
 public:
  Values to_values(Builder& b, const Items& items, bool leaves_body = true) {
    if (layouts_.empty()) layouts_.resize(items.size());
    if (layouts_.size() != items.size())
      model_error("it has {} values in one case and {} in another", layouts_.size(), items.size());
    bool has_changed = false;
    Values values;
    for (size_t i = 0; i < items.size(); ++i) {
      require_numbers(items[i]);
      has_changed |= layouts_[i].admit(b, items[i], leaves_body);
      values = concat(std::move(values), layouts_[i].to_values(b, items[i]));
    }
    if (has_changed) throw StartAgain();
    return values;
  }

  Items to_items(std::span<const Value> values) const {
    return map(layouts_, [&](const ItemLayout& layout) { return layout.take_item(values); });
  }

 private:
  std::vector<ItemLayout> layouts_;
};

template <typename Build>
auto until_stable(const Build& build) {
  while (true) {
    try {
      return build();
    } catch (const StartAgain&) {
      continue;
    }
  }
}

Value as_flag(Builder& b, Value value) {
  ops::common_type(b, {value}, ops::Domain::Boolean);
  return b(ops::Reshape{{}}, {value});
}

Item plain_tensor(const Item& item) {
  if (!item.tensor.defined() || item.presence.defined())
    model_error("its body must give a tensor here");
  return item;
}

/// Reshapes a scalar to the rank that the body declares for its input `position`.
Value as_declared(Builder& b, Value scalar, const GraphProto& graph, size_t position) {
  const bool has_rank = position < graph.inputs.size() && graph.inputs[position].type.shape;
  return has_rank ? b(ops::Reshape{Shape(graph.inputs[position].type.shape->size(), 1)}, {scalar})
                  : scalar;
}

/// The results of a loop whose body is invalid for the given shapes. That is an error only in a run
/// that enters the loop, so these are the results of zero iterations.
Items results_of_no_iterations(Call& call, Items items, const Expr& is_entered,
                               const Error& cause) {
  const auto stacked = drop(call.graph("body").outputs, items.size() + 1);
  const auto is_declared = [](const ValueInfoProto& output) {
    return output.type.shape.has_value();
  };
  if (cause.kind() != ErrorKind::Model || !std::ranges::all_of(stacked, is_declared)) throw cause;
  call.b.require(!is_entered, Message("its body is invalid: {}", cause.what()));
  for (const ValueInfoProto& output : stacked) {
    Integers shape{0};
    for (const Dimension& size : *output.type.shape)
      shape.push_back(size.index() == 0 ? std::get<0>(size) : 0);
    items.emplace_back(call.b.elements(to_dtype(output.type.elem_type), shape, {}));
  }
  return items;
}

Items loop_op(Call& call) {
  Builder& b = call.b;
  const GraphProto& graph = call.graph("body");
  const Expr limit = call.has_input(0) ? min(call.index(0), kLargestSize) : kLargestSize;
  const Value goes_on = call.has_input(1) ? as_flag(b, call.input(1)) : b.scalar(boolean(true));
  const Items initial = map(iota(2, static_cast<int64_t>(call.input_count())),
                            [&](int64_t i) { return call.item(i); });
  if (graph.outputs.size() <= initial.size()) model_error("its body has too few outputs");

  // Exporters give most counted loops a condition that stays true.
  bool is_conditional =
      (!call.has_input(0) && call.has_input(1)) || b.contents(goes_on) != Exprs{boolean(true)};
  const auto run_body = [&](Scope& body, const Expr& iteration, const Items& carried) {
    const Value number =
        as_declared(body.b, body.b.scalar(cast(DType::Int64, iteration)), graph, 0);
    const Value going = as_declared(body.b, body.b.scalar(boolean(true)), graph, 1);
    const Items outputs = body.import_body(graph, concat(Items{number, going}, drop(carried, 1)));
    LoopItems next{take(outputs, carried.size()), map(drop(outputs, carried.size()), plain_tensor)};
    // The specification ignores the condition output if there is no condition input. But ONNX
    // Runtime and OpenVINO obey it, and onnxscript writes `for` with `break` that way.
    next.carried[0] = as_flag(body.b, plain_tensor(outputs[0]).tensor);
    if (!is_conditional && body.b.contents(next.carried[0].tensor) != Exprs{boolean(true)}) {
      throw BecameConditional();
    }
    return next;
  };

  std::optional<LoopItems> results;
  while (!results) {
    try {
      results =
          loop_over(call.scope(), limit, concat(Items{goes_on}, initial), run_body, is_conditional);
    } catch (const BecameConditional&) {
      is_conditional = true;
    } catch (const Error& error) {
      return results_of_no_iterations(call, initial, (limit > 0) & b.read(goes_on)[0], error);
    }
  }
  if (!call.has_input(0) && !is_conditional)
    model_error("with no count and no condition, it never ends");
  return concat(drop(results->carried, 1), results->stacked);
}

Value reverse_first_axis(Builder& b, Value x) {
  ops::Slice slice{Exprs(b.rank(x), 0), Exprs(b.rank(x), 1), b.shape(x)};
  slice.starts[0] = slice.shape[0] - 1;
  slice.steps[0] = -1;
  return b(slice, {x});
}

Value row_of(Builder& b, Value x, const Expr& position) {
  return b(ops::Reshape{drop(b.shape(x), 1)}, {ops::slice_axis(b, x, 0, position, 1)});
}

/// The size that the tensors share along axis 0.
Expr common_length(Builder& b, const Values& tensors) {
  for (const Value tensor : tensors) {
    ops::require_rank_at_least(b, tensor, 1);
    const Exprs sizes{b.shape(tensors[0])[0], b.shape(tensor)[0]};
    b.require(equal(sizes[0], sizes[1]),
              Message("it scans inputs of lengths {} and {}", sizes[0], sizes[1]));
  }
  return b.shape(tensors[0])[0];
}

struct ScanPlan {
  const GraphProto& graph;
  Integers input_axes;
  Integers input_directions;
  Integers output_axes;
  Integers output_directions;
};

/// The row of a scanned tensor that one iteration of `body` reads.
Item scanned_row(Scope& body, const Item& scanned, const Expr& iteration) {
  return map_values(scanned, [&](Value x) { return row_of(body.b, body.b.capture(x), iteration); });
}

/// Builds a Scan's loop. `inputs` are the states, followed by the scanned tensors.
Items scan(Scope& scope, const ScanPlan& plan, const Items& inputs) {
  Builder& b = scope.b;
  const size_t states = inputs.size() - plan.input_axes.size();
  Items scanned = drop(inputs, states);
  for (size_t i = 0; i < scanned.size(); ++i) {
    Value& tensor = scanned[i].tensor;
    tensor = ops::move_axis(b, tensor, plan.input_axes[i], 0);
    if (plan.input_directions[i] != 0) tensor = reverse_first_axis(b, tensor);
  }
  const auto run_body = [&](Scope& body, const Expr& iteration, const Items& carried) {
    const Items rows = map(scanned, [&](const Item& x) { return scanned_row(body, x, iteration); });
    const Items outputs = map(body.import_body(plan.graph, concat(carried, rows)), plain_tensor);
    return LoopItems{take(outputs, states), drop(outputs, states)};
  };
  const Expr length = common_length(b, map(scanned, &Item::tensor));
  auto [finals, stacks] = loop_over(scope, length, take(inputs, states), run_body);
  for (size_t i = 0; i < stacks.size(); ++i) {
    Value& tensor = stacks[i].tensor;
    if (plan.output_directions[i] != 0) tensor = reverse_first_axis(b, tensor);
    tensor = ops::move_axis(b, tensor, 0, plan.output_axes[i]);
  }
  return concat(finals, stacks);
}

Items scan_op(Call& call) {
  // In opset 8 the first input gives lengths, and the others have a batch axis.
  const bool is_batched = call.opset() < 9;
  if (is_batched && call.has_input(0)) unsupported("sequence_lens is not supported");
  const Items inputs =
      map(iota(is_batched ? 1 : 0, static_cast<int64_t>(call.input_count())), [&](int64_t i) {
        Item input = call.input(i);
        input.is_unrounded = call.item(i).is_unrounded;
        return input;
      });
  const GraphProto& graph = call.graph("body");
  const int64_t scanned = call.integer("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(inputs))
    model_error("num_scan_inputs is {}, with {} inputs", scanned, inputs.size());
  const int64_t stacked = std::ssize(graph.outputs) - (std::ssize(inputs) - scanned);
  if (stacked < 0) model_error("its body has too few outputs");
  const auto list = [&](std::string_view name, int64_t count) {
    Integers values = call.integers(name, Integers(count, 0));
    if (std::ssize(values) != count) model_error("{} must have {} entries", quote(name), count);
    return values;
  };
  const ScanPlan plan{graph, list("scan_input_axes", scanned),
                      list(is_batched ? "directions" : "scan_input_directions", scanned),
                      list("scan_output_axes", stacked), list("scan_output_directions", stacked)};
  if (!is_batched) return scan(call.scope(), plan, inputs);
  const auto scan_one = [&](Scope& body, const Expr& iteration, const Items&) {
    const Items rows = map(inputs, [&](const Item& x) { return scanned_row(body, x, iteration); });
    return LoopItems{{}, scan(body, plan, rows)};
  };
  const Expr batch = common_length(call.b, map(inputs, &Item::tensor));
  return loop_over(call.scope(), batch, {}, scan_one).stacked;
}

Items if_op(Call& call) {
  return import_if(call, [](Scope&, const Items& outputs) { return outputs; });
}

/// Thrown for a branch that cannot be imported with the types that reach it.
struct InvalidBranch : std::exception {
  InvalidBranch(bool taken, std::string cause) : taken(taken), cause(std::move(cause)) {}

  bool taken;
  std::string cause;
};

}  // namespace

Items import_if(Call& call, const std::function<Items(Scope&, const Items&)>& finish) {
  as_flag(call.b, call.input(0));
  const Expr condition = call.b.read(call.input(0)).at(0);
  const std::array graphs{&call.graph("else_branch"), &call.graph("then_branch")};
  return import_branches(call.scope(), condition, [&](Scope& scope, bool taken) {
    const GraphProto& graph = *graphs[taken ? 1 : 0];
    scope.import_initializers(graph);
    return scope.import_nodes(graph,
                              [&](Scope& last) { return finish(last, last.outputs_of(graph)); });
  });
}

Items import_branches(Scope& outer, const Expr& condition,
                      const std::function<Items(Scope&, bool)>& import) {
  Builder& b = outer.b;
  const auto import_branch = [&](Builder& builder, bool taken) {
    Scope scope(outer, builder);
    scope.assume(taken ? condition : !condition);
    return import(scope, taken);
  };
  if (const auto taken = outer.decide(condition)) return import_branch(b, *taken);

  ItemLayouts layouts;
  Integers first_ranks;
  const auto build_branch = [&](Builder& body, bool taken) {
    Items items;
    try {
      items = import_branch(body, taken);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Model) throw;
      throw InvalidBranch(taken, error.what());
    }
    Values values = layouts.to_values(body, items);
    const Integers ranks = map(values, [&](Value value) { return body.rank(value); });
    if (taken) first_ranks = ranks;
    if (ranks != first_ranks)
      throw RanksDiffer(
          "the results of an If differ in rank, and nothing after it makes them agree");
    return values;
  };
  try {
    return layouts.to_items(until_stable([&] {
      return ops::build_if(
          b, condition, [&](Builder& body) { return build_branch(body, true); },
          [&](Builder& body) { return build_branch(body, false); });
    }));
  } catch (const InvalidBranch& invalid) {
    // Exporters keep branches that are valid only for shapes other than the model's.
    b.require(invalid.taken ? !condition : condition,
              Message("the branch that this run takes is invalid: {}", invalid.cause));
    return import_branch(b, !invalid.taken);
  }
}

LoopItems loop_over(Scope& outer, const Expr& limit, const Items& initial,
                    const std::function<LoopItems(Scope&, const Expr&, const Items&)>& body,
                    bool is_conditional) {
  ItemLayouts layouts;
  Items stacked;
  const auto run_body = [&](Builder& inner, const Expr& iteration, const Values& carried) {
    Scope scope(outer, inner, iteration, limit);
    const LoopItems next = body(scope, iteration, layouts.to_items(carried));
    stacked = next.stacked;
    std::ranges::for_each(stacked, require_numbers);
    return ops::LoopValues{layouts.to_values(inner, next.carried), map(stacked, &Item::tensor)};
  };
  const ops::LoopValues results = until_stable([&] {
    return ops::build_loop(outer.b, limit, layouts.to_values(outer.b, initial, false), run_body,
                           is_conditional);
  });
  for (size_t i = 0; i < stacked.size(); ++i) stacked[i].tensor = results.stacked[i];
  return {layouts.to_items(results.carried), stacked};
}

Converters control_converters() {
  const Converters converters{
      {"If", 1, if_op}, {"Loop", kAnyNumber, loop_op}, {"Scan", kAnyNumber, scan_op}};
  return map(converters, taking_unrounded);
}

}  // namespace tenon::onnx
