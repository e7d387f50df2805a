#include "graph/signature.h"

#include <unordered_map>

#include "expr/arithmetic.h"
#include "expr/walk.h"

namespace tenon {

EntryPlan plan_entry(const Graph& graph) {
  EntryPlan plan;
  std::unordered_map<Expr, const Port*> binders;
  for (const Port& input : graph.inputs) {
    const Shape& declared = input.type.shape;
    Exprs& given = plan.sizes.emplace_back();
    for (const Expr& size : declared) {
      const bool binds = size.is(Kind::Variable) && binders.emplace(size, &input).second;
      given.push_back(binds ? size : size_symbol("given"));
    }
    for (size_t axis = 0; axis < declared.size(); ++axis) {
      const Expr& size = declared[axis];
      if (given[axis] == size) continue;
      const Message because = size.is_constant()
                                  ? Message("")
                                  : Message(", with {} = {} as in input {}", to_string(size), size,
                                            quote(binders.at(size)->name));
      plan.requirements.push_back(
          {equal(given[axis], size),
           Message("input {} has shape {}, but the model takes [{}]{}", quote(input.name), given,
                   join(declared, ","), because)});
    }
  }
  return plan;
}

RequirementPlan plan_requirements(const Graph& graph) {
  std::unordered_map<Expr, const Node*> binders;
  for (const Node& node : graph.nodes) {
    for (const Expr& symbol : node.binds) binders.emplace(symbol, &node);
  }
  const auto last_binder = [&](const Expr& expr) {
    const Node* last = nullptr;
    for (const Expr& symbol : variables_in({expr})) {
      if (binders.contains(symbol)) last = std::max(last, binders.at(symbol), std::less());
    }
    return last;
  };
  RequirementPlan plan;
  for (const Requirement& requirement : graph.requirements) {
    const Node* ready = last_binder(requirement.condition);
    // The check must not wait for a size that only its message shows.
    Message message;
    for (const Message::Part& part : requirement.message.parts()) {
      const auto* number = std::get_if<Expr>(&part);
      const bool is_late = number != nullptr && std::less()(ready, last_binder(*number));
      std::visit(
          [&](const auto& piece) {
            message = is_late ? Message("{}?", message) : Message("{}{}", message, piece);
          },
          part);
    }
    plan[ready].push_back({requirement.condition, std::move(message)});
  }
  return plan;
}

bool is_tail(const Graph& graph, const RequirementPlan& plan, const Node& node) {
  const auto checks = plan.find(&node);
  return &node == &graph.nodes.back() && (checks == plan.end() || checks->second.empty()) &&
         std::ranges::equal(node.outputs, graph.outputs, {}, {}, &Port::value);
}

}  // namespace tenon
