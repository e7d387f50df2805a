#include "lang/resolve.h"

#include <map>
#include <set>

#include "lang/coverage.h"
#include "lang/operators.h"
#include "lang/prelude.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Kind = Term::Kind;

struct Globals {
  /// Adds a program's declarations, without replacing names that are already present. A name that
  /// starts with an underscore is private to its program.
  void include(const Program& program, bool is_own) {
    const auto add = [&](auto& table, const std::string& name, const Position& at, auto meaning,
                         auto& own) {
      if (!own.insert(name).second) refuse(at, "{} is declared twice", quote(name));
      if (name[0] != '_' || is_own) table.emplace(name, meaning);
    };
    std::set<std::string> own_types;
    std::set<std::string> own_values;
    for (const DataType& type : program.types) {
      add(types, type.name, type.at, &type, own_types);
      for (const Constructor& one : type.constructors)
        add(values, one.name, one.at, &one, own_values);
    }
    for (const Weight& one : program.weights) add(values, one.name, one.at, &one, own_values);
    for (const Definition& one : program.definitions)
      add(values, one.name, one.function.at, &one, own_values);
  }

  void include_operators() {
    for (const Operator& one : operators()) values.emplace(one.name, &one);
  }

  std::map<std::string, const DataType*> types;
  std::map<std::string, Meaning> values;
};

/// Where a type is written, which decides whether it may name sizes.
enum class TypeContext : uint8_t { Parameter, Result, Within };

/// Resolves one declaration.
class Resolver {
 public:
  Resolver(const Globals& globals, const std::vector<std::string>& type_parameters)
      : globals_(globals), type_parameters_(type_parameters) {}

  void resolve(TypeSyntax& type, TypeContext context, bool may_have_labels = false) {
    if (type.kind == TypeSyntax::Kind::Size) resolve_size(type, context);
    if (type.kind == TypeSyntax::Kind::Named) resolve_named(type);
    const bool is_open =
        type.kind == TypeSyntax::Kind::Tuple || type.kind == TypeSyntax::Kind::Tensor;
    for (TypeSyntax& part : type.parts) {
      if (!part.label.empty() && !may_have_labels)
        refuse(part.at, "only the parts of an entry's result have names");
      resolve(part, is_open ? context : TypeContext::Within);
    }
  }

  void resolve_function(Term& function, bool is_entry = false) {
    const int first = variable_count_;
    functions_.emplace_back(&function, first);
    scoped([&] {
      for (Binding& parameter : function.bindings) {
        if (parameter.type) resolve(*parameter.type, TypeContext::Parameter);
      }
      for (Binding& parameter : function.bindings) bind_alone(parameter.pattern, first);
      if (function.result) resolve(*function.result, TypeContext::Result, is_entry);
      resolve(function.parts[0]);
    });
    functions_.pop_back();
  }

 private:
  void resolve_size(TypeSyntax& size, TypeContext context) {
    if (!is_identifier(size.name)) return;
    if (context == TypeContext::Within)
      refuse(size.at, "within a data or function type, a size is a number or '?'");
    size.variable = find_variable(size.name);
    if (size.variable >= 0) return;
    if (context == TypeContext::Result)
      refuse(size.at, "no parameter gives the size {}; write '?'", quote(size.name));
    size.variable = declare(size.name);
    size.binds = true;
  }

  void resolve_named(TypeSyntax& type) const {
    if (!contains(type_parameters_, type.name)) {
      if (!globals_.types.contains(type.name))
        refuse(type.at, "there is no type {}", quote(type.name));
      type.data = globals_.types.at(type.name);
    }
    const size_t count = type.data != nullptr ? type.data->type_parameters.size() : 0;
    if (type.parts.size() != count)
      refuse(type.at, "{} takes {}, not {}", type.name, counted(count, "type"), type.parts.size());
  }

  /// Declares a pattern's variables. None may share a name with a variable numbered `first` or
  /// later.
  void bind(Pattern& pattern, int first) {
    if (pattern.kind == Pattern::Kind::Name) {
      const std::vector<int>& same = variables_[pattern.name];
      if (!same.empty() && same.back() >= first)
        refuse(pattern.at, "{} is bound twice", quote(pattern.name));
      pattern.variable = declare(pattern.name);
    } else if (pattern.kind == Pattern::Kind::Constructor) {
      const auto found = globals_.values.find(pattern.name);
      if (found == globals_.values.end() ||
          !std::holds_alternative<const Constructor*>(found->second))
        refuse(pattern.at, "there is no constructor {}", quote(pattern.name));
      pattern.constructor = std::get<const Constructor*>(found->second);
      const size_t count = pattern.constructor->fields.size();
      if (pattern.parts.size() != count)
        refuse(pattern.at, "{} has {}, not {}", pattern.name, counted(count, "field"),
               pattern.parts.size());
    }
    for (Pattern& part : pattern.parts) bind(part, first);
  }

  void bind_alone(Pattern& pattern, int first) {
    bind(pattern, first);
    check_coverage({&pattern}, pattern.at);
  }

  void resolve(Term& term) {
    if (term.kind == Kind::Name) {
      resolve_name(term);
    } else if (term.kind == Kind::Function) {
      resolve_function(term);
    } else if (term.kind == Kind::Block) {
      scoped([&] { resolve_block(term); });
    } else if (term.kind == Kind::Match) {
      resolve_match(term);
    } else {
      for (Term& part : term.parts) resolve(part);
    }
  }

  void resolve_name(Term& term) {
    if (const int variable = find_variable(term.text); variable >= 0) {
      term.meaning = variable;
      return;
    }
    if (!globals_.values.contains(term.text))
      refuse(term.at, "{} is not defined", quote(term.text));
    term.meaning = globals_.values.at(term.text);
  }

  void resolve_block(Term& block) {
    for (size_t i = 0; i < block.bindings.size(); ++i) {
      Binding& binding = block.bindings[i];
      resolve(block.parts[i]);
      const int first = variable_count_;
      if (binding.type) resolve(*binding.type, TypeContext::Parameter);
      bind_alone(binding.pattern, first);
    }
    resolve(block.parts.back());
  }

  void resolve_match(Term& match) {
    resolve(match.parts[0]);
    for (size_t i = 0; i < match.bindings.size(); ++i) {
      scoped([&] {
        bind(match.bindings[i].pattern, variable_count_);
        resolve(match.parts[i + 1]);
      });
    }
    check_coverage(map(match.bindings, [](const Binding& arm) { return &arm.pattern; }), match.at);
  }

  int declare(const std::string& name) {
    trail_.push_back(name);
    return variables_[name].emplace_back(variable_count_++);
  }

  /// Returns the variable of that name, or -1. Each function between here and it captures it.
  int find_variable(const std::string& name) {
    if (variables_[name].empty()) return -1;
    const int variable = variables_[name].back();
    for (const auto& [function, first] : functions_) {
      if (variable < first && !contains(function->captures, variable))
        function->captures.push_back(variable);
    }
    return variable;
  }

  void scoped(const std::function<void()>& body) {
    const size_t size = trail_.size();
    body();
    for (; trail_.size() > size; trail_.pop_back()) variables_[trail_.back()].pop_back();
  }

  const Globals& globals_;
  const std::vector<std::string>& type_parameters_;
  std::map<std::string, std::vector<int>> variables_;
  std::vector<std::string> trail_;
  int variable_count_ = 0;
  /// The functions that enclose the current term, each with the number of its first variable.
  std::vector<std::pair<Term*, int>> functions_;
};

void check_entry(const Definition& entry) {
  if (!entry.type_parameters.empty()) refuse(entry.function.at, "an entry has no type variables");
  for (const Binding& parameter : entry.function.bindings) {
    if (parameter.pattern.kind != Pattern::Kind::Name || !parameter.type)
      refuse(parameter.pattern.at, "an entry's parameter is a name with a type");
  }
}

}  // namespace

void resolve(Program& program) {
  Globals globals;
  globals.include(program, true);
  if (!program.source.is_prelude) globals.include(prelude(), false);
  globals.include_operators();
  for (DataType& type : program.types) {
    for (Constructor& constructor : type.constructors) {
      constructor.type = &type;
      for (TypeSyntax& field : constructor.fields)
        Resolver(globals, type.type_parameters).resolve(field, TypeContext::Within);
    }
  }
  for (Definition& one : program.definitions) {
    if (one.is_entry) check_entry(one);
    Resolver(globals, one.type_parameters).resolve_function(one.function, one.is_entry);
  }
}

std::vector<std::string> builtin_names() {
  Globals globals;
  globals.include(prelude(), false);
  globals.include_operators();
  return map(globals.values, [](const auto& entry) { return entry.first; });
}

}  // namespace tenon::lang
