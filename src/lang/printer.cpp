#include "lang/printer.h"

#include "lang/literals.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Kind = Term::Kind;

constexpr int kPostfixPrecedence = kPowerPrecedence + 1;

bool is_stored(const Weight& weight) { return weight.tensor.size() > 16; }

std::string bracketed(const std::vector<std::string>& items) {
  return items.empty() ? "" : text("[{}]", join(items, ", "));
}

std::string print_type(const TypeSyntax& type) {
  const std::vector<std::string> parts = map(type.parts, print_type);
  const std::string label = type.label.empty() ? "" : type.label + ": ";
  if (type.kind == TypeSyntax::Kind::Tuple) return label + print_tuple(parts);
  if (type.kind != TypeSyntax::Kind::Function) return label + type.name + bracketed(parts);
  return text("{}fn({}) -> {}", label, join(take(parts, parts.size() - 1), ", "), parts.back());
}

std::string print_binding(const Binding& binding) {
  return to_string(binding.pattern) + (binding.type ? ": " + print_type(*binding.type) : "");
}

std::string print_term(const Term& term, int least = 0);

std::vector<std::string> print_parts(const Term& term, size_t first = 0) {
  std::vector<std::string> parts;
  for (size_t i = first; i < term.parts.size(); ++i) {
    const Term& part = term.parts[i];
    parts.push_back((part.label.empty() ? "" : part.label + "=") + print_term(part));
  }
  return parts;
}

std::string print_block(const Term& block, bool may_fold) {
  std::string lines;
  for (size_t i = 0; i < block.bindings.size(); ++i)
    lines += text("let {} = {};\n", print_binding(block.bindings[i]), print_term(block.parts[i]));
  lines += print_term(block.parts.back());
  constexpr size_t kShort = 40;
  if (may_fold && lines.size() <= kShort && !contains(lines, '\n')) return text("{{ {} }}", lines);
  return text("{{\n{}\n}}", indent(lines));
}

/// Prints a function's parameters, result type and body.
std::string print_function(const Term& function, bool may_fold) {
  return text("({}){} {}", join(function.bindings, ", ", print_binding),
              function.result ? " -> " + print_type(*function.result) : "",
              print_block(function.parts[0], may_fold));
}

std::string print_operation(const Term& term, int least) {
  const bool is_prefix = term.kind == Kind::Prefix;
  const int own = is_prefix ? kPrefixPrecedence : precedence_of(term.text);
  const bool chains = own != kPowerPrecedence && own != kComparisonPrecedence;
  const std::string printed =
      is_prefix
          ? term.text + print_term(term.parts[0], own)
          : text("{} {} {}", print_term(term.parts[0], chains ? own : own + 1), term.text,
                 print_term(term.parts[1], own == kPowerPrecedence ? kPrefixPrecedence : own + 1));
  return own < least ? text("({})", printed) : printed;
}

/// Prints a term, in parentheses if its precedence is below `least`.
std::string print_term(const Term& term, int least) {
  switch (term.kind) {
    case Kind::Text: return to_literal(term.text);
    case Kind::Tuple: return print_tuple(print_parts(term));
    case Kind::List: return text("[{}]", join(print_parts(term), ", "));
    case Kind::Prefix:
    case Kind::Infix: return print_operation(term, least);
    case Kind::Call:
    case Kind::Index:
      return text(term.kind == Kind::Call ? "{}({})" : "{}[{}]",
                  print_term(term.parts[0], kPostfixPrecedence), join(print_parts(term, 1), ", "));
    case Kind::Slice:
      return join(take(print_parts(term), term.parts[2].kind == Kind::Omitted ? 2 : 3), ":");
    case Kind::Block: return print_block(term, true);
    case Kind::If:
      return text("if {} {} else {}", print_term(term.parts[0]), print_term(term.parts[1]),
                  print_term(term.parts[2]));
    case Kind::Match: {
      std::string arms;
      for (size_t i = 0; i < term.bindings.size(); ++i)
        arms += text("{} => {},\n", term.bindings[i].pattern, print_term(term.parts[i + 1]));
      return text("match {} {{\n{}}}", print_term(term.parts[0]), indent(arms));
    }
    case Kind::Function: return "fn" + print_function(term, true);
    default: return term.text;
  }
}

std::string print_constructor(const Constructor& constructor) {
  if (constructor.fields.empty()) return constructor.name;
  return text("{}({})", constructor.name, join(constructor.fields, ", ", print_type));
}

}  // namespace

std::string print(const Program& program, const std::optional<std::string>& weights_file) {
  std::string result = text("tenon {}\n{}", kFormatVersion, program.types.empty() ? "" : "\n");
  for (const DataType& type : program.types)
    result += text("type {}{} = {}\n", type.name, bracketed(type.type_parameters),
                   join(type.constructors, " | ", print_constructor));
  for (const Definition& one : program.definitions) {
    result += text("\n{}def {}{}{}\n", one.is_entry ? "export " : "", one.name,
                   bracketed(one.type_parameters), print_function(one.function, false));
  }
  if (!program.weights.empty()) result += "\n";
  int64_t offset = 0;
  for (const Weight& weight : program.weights) {
    const Tensor& tensor = weight.tensor;
    const auto sizes = map(tensor.shape(), [](int64_t size) { return std::to_string(size); });
    result += text("weight {}: {}{} = ", weight.name, tensor.dtype(), bracketed(sizes));
    if (weights_file && is_stored(weight)) {
      result += text("{} at {}\n", to_literal(*weights_file), offset);
      offset += round_up(std::ssize(tensor.bytes()), kCacheLine);
    } else {
      result += print_elements(tensor) + "\n";
    }
  }
  return result;
}

std::string stored_weights(const Program& program) {
  std::string result;
  for (const Weight& weight : filter(program.weights, is_stored)) {
    result.resize(round_up(std::ssize(result), kCacheLine));
    result.append(reinterpret_cast<const char*>(weight.tensor.bytes().data()),
                  weight.tensor.bytes().size());
  }
  return result;
}

std::string to_string(const Pattern& pattern) {
  const auto parts = map(pattern.parts, [](const Pattern& part) { return to_string(part); });
  if (pattern.kind == Pattern::Kind::Any) return "_";
  if (pattern.kind == Pattern::Kind::Tuple) return print_tuple(parts);
  // Outside a match, a constructor needs parentheses. Only a type's sole constructor occurs there.
  const bool is_bare = pattern.kind == Pattern::Kind::Name ||
                       (parts.empty() && pattern.constructor->type->constructors.size() > 1);
  return is_bare ? pattern.name : text("{}({})", pattern.name, join(parts, ", "));
}

std::string print_tuple(const std::vector<std::string>& items) {
  return text("({}{})", join(items, ", "), items.size() == 1 ? "," : "");
}

}  // namespace tenon::lang
