#include "offload/description.h"

#include <nlohmann/json.hpp>
#include <set>

#include "graph/builder.h"
#include "offload/offload.h"
#include "support/ranges.h"

namespace tenon::offload {
namespace {

using Json = nlohmann::json;

Module module_for(const Uses& uses, Value constant) {
  std::set<const Node*> nodes;
  for (Values pending{constant}; !pending.empty();) {
    const Node* node = uses.producer(pending.back());
    pending.pop_back();
    if (nodes.insert(node).second) pending = concat(std::move(pending), node->inputs);
  }
  Builder b;
  std::map<int, Value> copies;
  for (const Node* node : nodes) {
    const Values outputs =
        b.copy(*node, map(node->inputs, [&](Value x) { return copies.at(x.id); }));
    for (size_t i = 0; i < outputs.size(); ++i) copies[node->outputs[i].id] = outputs[i];
  }
  b.output("", copies.at(constant.id));
  return module_of(std::move(b).finish());
}

class Describer {
 public:
  Describer(const Uses& uses, Exprs sizes) : uses_(uses), sizes_(std::move(sizes)) {}

  Json of(const Match& match) {
    Json captures = Json::object();
    for (const auto& [name, value] : match.captures) captures[name] = of(value);
    return {{"value", of(match.value)},
            {"captures", captures},
            {"nodes", map(match.nodes, [&](const Node* node) { return of(*node); })}};
  }

  Json of(const Values& values) {
    return map(values, [&](Value value) { return of(value); });
  }

  Description finish(Json root) && {
    root["values"] = std::move(values_);
    root["sizes"] = map(sizes_, [](const Expr& size) { return to_string(size); });
    return {root.dump(-1, ' ', true, Json::error_handler_t::replace), std::move(constants_)};
  }

 private:
  Json of(Value value) {
    const TensorType& type = uses_.graph().type(value);
    values_[std::to_string(value.id)] = {{"dtype", to_string(type.dtype)},
                                         {"shape", of(type.shape)}};
    if (uses_.is_fixed(value) && !constants_.contains(value.id))
      constants_.emplace(value.id, module_for(uses_, value));
    return value.id;
  }

  Json of(const Node& node) {
    Json attributes = Json::object();
    for (const Attribute& attribute : node.as<Op>()->attributes()) {
      attributes[attribute.name] =
          std::visit(Overloaded{[&](const Expr& one) { return of(one); },
                                [&](const Exprs& many) { return of(many); },
                                [](const auto& plain) { return Json(plain); }},
                     attribute.value);
    }
    return {{"operator", node.as<Op>()->name()},
            {"attributes", attributes},
            {"inputs", of(node.inputs)},
            {"outputs", of(node.outputs)},
            {"origin", node.origin.text()}};
  }

  /// A float is written as a string, since JSON has no infinities.
  Json of(const Expr& expr) const {
    if (const auto number = expr.as_integer()) return *number;
    if (const auto number = expr.as_real()) return {{"real", text("{}", *number)}};
    return {{"size", std::ranges::find(sizes_, expr) - sizes_.begin()}};
  }

  Json of(const Exprs& exprs) const {
    return map(exprs, [&](const Expr& expr) { return of(expr); });
  }

  const Uses& uses_;
  Exprs sizes_;
  Json values_ = Json::object();
  std::map<int, Module> constants_;
};

}  // namespace

Description describe(const Match& match) {
  const Exprs own = filter(match.type(match.value).shape, std::not_fn(&Expr::is_constant));
  Describer describer(*match.uses, concat(symbolic_sizes(match.uses->graph(), match.nodes), own));
  Json root = describer.of(match);
  return std::move(describer).finish(std::move(root));
}

Description describe(const Region& region) {
  Describer describer(*region.composites[0].match.uses, region.sizes);
  Json root = {{"backend", region.backend},
               {"symbol", region.symbol},
               {"inputs", describer.of(region.inputs)},
               {"outputs", describer.of(region.outputs)}};
  for (const Composite& composite : region.composites) {
    Json& one = root["composites"].emplace_back(describer.of(composite.match));
    one["name"] = composite.name();
    one["inputs"] = describer.of(composite.inputs);
  }
  return std::move(describer).finish(std::move(root));
}

}  // namespace tenon::offload
