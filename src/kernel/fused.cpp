#include "kernel/fused.h"

#include "expr/printer.h"
#include "support/text.h"

namespace tenon {

std::string to_string(const FusedGraph& fused) {
  std::string result;
  for (const auto& step : fused.steps) {
    if (const auto* call = std::get_if<KernelCall>(&step)) {
      if (!call->condition.is_true()) result += text("if {}: ", call->condition);
      result += text("kernel({})  # {}\n{}",
                     join(call->arguments, ", ", [](Value value) { return text("%{}", value.id); }),
                     join(call->origins, ", "), call->kernel);
    } else {
      const auto& [position, bodies] = std::get<HostStep>(step);
      result += text("host  # {}\n", fused.graph.nodes[position].origin);
      for (const FusedGraph& body : bodies) result += "body:\n" + indent(to_string(body));
    }
  }
  return result;
}

std::string to_string(const FusedModule& module) {
  return join(module.members, "", [](const FusedModule::Member& member) {
    const std::string body = to_string(member.fused);
    return member.name.empty() ? body : text("{}:\n{}", member.name, indent(body));
  });
}

}  // namespace tenon
