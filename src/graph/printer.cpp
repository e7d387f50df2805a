#include "graph/printer.h"

#include "expr/arithmetic.h"
#include "support/ranges.h"

namespace tenon {
namespace {

std::string print_value(Value value) { return text("%{}", value.id); }

std::string print_message(ExprPrinter& printer, const Message& message) {
  return quote(message.render([&](const Expr& number) { return text("{{{}}}", printer(number)); }));
}

class GraphPrinter {
 public:
  GraphPrinter(const Graph& graph, ExprPrinter& printer) : graph_(graph), printer_(printer) {}

  std::string run() {
    std::string result;
    for (const Port& input : graph_.inputs) {
      result +=
          text("input {}: {} {}\n", print_value(input.value), print(input.type), quote(input.name));
    }
    for (const Requirement& requirement : graph_.requirements) {
      result += print_requirement(printer_, requirement) + "\n";
    }
    for (const Node& node : graph_.nodes) result += print(node) + "\n";
    for (const Port& output : graph_.outputs) {
      result += text("output {} {}\n", print_value(output.value), quote(output.name));
    }
    return result;
  }

 private:
  std::string print(const TensorType& type) {
    return text("{}[{}]", type.dtype, printer_(type.shape));
  }

  std::string print(const Node& node) {
    std::string line = join(node.outputs, ", ", [&](Value output) {
      return text("{}: {}", print_value(output), print(graph_.type(output)));
    });
    if (!line.empty()) line += " = ";
    line += std::visit([&](const auto& action) { return print(action, node.inputs); }, node.action);
    if (!node.binds.empty()) line += " binds " + printer_(node.binds);
    if (!node.origin.empty()) line += "  # " + node.origin.text();
    for (const auto& body : node.bodies)
      line += text("\nbody:\n{}end", indent(GraphPrinter(*body, printer_).run()));
    return line;
  }

  std::string print(const Tensor& tensor, const Values& /*inputs*/) {
    constexpr int64_t kMostShown = 8;
    if (tensor.size() > kMostShown) return "constant(...)";
    const auto element = [&](int64_t position) { return element_of(tensor, position); };
    return text("constant({})", printer_(map(iota(0, tensor.size()), element)));
  }

  std::string print(const Op& op, const Values& inputs) {
    const auto print_field = Overloaded{
        [](const Integers& numbers) { return text("[{}]", join(numbers, ", ")); },
        [&](const Exprs& exprs) { return text("[{}]", printer_(exprs)); },
        [&](const Expr& expr) { return printer_(expr); },
        [](const auto& plain) { return text("{}", plain); },
    };
    std::vector<std::string> arguments = map(inputs, print_value);
    for (const Attribute& attribute : op.attributes()) {
      arguments.push_back(text("{}={}", attribute.name, std::visit(print_field, attribute.value)));
    }
    return text("{}({})", op.name(), join(arguments, ", "));
  }

  std::string print(const Formula& formula, const Values& /*inputs*/) {
    std::string head = text("for ({}) ", print_axes(printer_, formula.axes));
    if (formula.is_reduction()) {
      head += text("{} ({}) ", formula.reducer, print_axes(printer_, formula.reduce_axes));
    }
    return head + printer_(formula.body);
  }

  std::string print(const Primitive& primitive, const Values& inputs) {
    return text("{}({})", print_primitive(printer_, primitive), join(inputs, ", ", print_value));
  }

  static std::string print(const Read& /*read*/, const Values& inputs) {
    return "read " + print_value(inputs[0]);
  }

  std::string print(const If& branch, const Values& inputs) {
    return text("if {} ({})", printer_(branch.condition), join(inputs, ", ", print_value));
  }

  std::string print(const Loop& loop, const Values& inputs) {
    std::vector<std::string> arguments = map(inputs, print_value);
    for (size_t i = 0; i < loop.appends.size(); ++i)
      arguments[i].insert(0, loop.appends[i] ? "append " : "carry ");
    if (loop.is_conditional) arguments[0].insert(0, "while ");
    return text("loop {} < {} ({})", printer_(loop.counter), printer_(loop.limit),
                join(arguments, ", "));
  }

  static std::string print(const Invoke& call, const Values& inputs) {
    return text("invoke @{}({})", call.function, join(inputs, ", ", print_value));
  }

  std::string print(const External& call, const Values& inputs) {
    return text("external {}[{}]({})", call.name, printer_(call.sizes),
                join(inputs, ", ", print_value));
  }

  static std::string print(const Construct& construct, const Values& inputs) {
    return text("construct {}({})", construct.tag, join(inputs, ", ", print_value));
  }

  static std::string print(const Unpack& /*unpack*/, const Values& inputs) {
    return "unpack " + print_value(inputs[0]);
  }

  std::string print(const Assertion& assertion, const Values& inputs) {
    return text("assert {} else {}", print_value(inputs[0]),
                print_message(printer_, assertion.message));
  }

  const Graph& graph_;
  ExprPrinter& printer_;
};

}  // namespace

std::string to_string(const Graph& graph) {
  ExprPrinter printer;
  return GraphPrinter(graph, printer).run();
}

std::string to_string(const Module& module) {
  std::string result;
  for (const Entry& entry : module.entries) {
    const std::string body = to_string(entry.graph);
    result += entry.name.empty() ? body : text("entry {}:\n{}", entry.name, indent(body));
  }
  for (size_t i = 0; i < module.functions.size(); ++i) {
    const Function& function = module.functions[i];
    result += text("function @{} {}:\n{}", i, function.name, indent(to_string(function.graph)));
  }
  return result;
}

std::string print_primitive(ExprPrinter& printer, const Primitive& primitive) {
  if (!primitive.combine.defined()) return std::string(to_string(primitive.algorithm));
  const std::string operands = printer(primitive.operands);
  if (!primitive.sizes.empty()) {
    const std::string sizes = printer(primitive.sizes);
    return text("{}[{}]<({}) -> {}>", primitive.algorithm, sizes, operands,
                printer(primitive.combine));
  }
  return text("{}<{} -> {}>", primitive.algorithm, operands, printer(primitive.combine));
}

std::string print_axes(ExprPrinter& printer, const Exprs& axes) {
  return join(axes, ", ", [&](const Expr& one) {
    const std::string name = printer(one);
    return text("{} < {}", name, printer(one.extent()));
  });
}

std::string print_requirement(ExprPrinter& printer, const Requirement& requirement) {
  const std::string condition = printer(requirement.condition);
  return text("require {} else {}", condition, print_message(printer, requirement.message));
}

}  // namespace tenon
