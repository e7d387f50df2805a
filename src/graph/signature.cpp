#include "graph/signature.h"

#include <unordered_map>

#include "expr/arithmetic.h"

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
  plan.requirements.insert(plan.requirements.end(), graph.requirements.begin(),
                           graph.requirements.end());
  return plan;
}

}  // namespace tenon
