#pragma once

// The abstract syntax tree. `resolve` fills in the fields that say what names refer to.

#include <memory>
#include <optional>
#include <variant>

#include "lang/source.h"
#include "support/tensor.h"

namespace tenon::lang {

constexpr int kFormatVersion = 1;

struct Constructor;
struct DataType;
struct Definition;
struct Operator;

struct TypeSyntax {
  enum class Kind : uint8_t {
    Tensor,  ///< `name` is the element type, and the parts are sizes.
    Size,    ///< `name` is digits, an identifier or `?`.
    Named,   ///< A data type with its arguments, or a type variable.
    Tuple,
    Function,  ///< The parameters, and then the result.
  };

  Kind kind;
  Position at;
  std::string name = {};
  std::vector<TypeSyntax> parts = {};
  /// Names a part of an entry's result.
  std::string label = {};

  /// The data type that a `Named` type refers to, or null for a type variable.
  const DataType* data = nullptr;
  /// For a named size: its variable, and whether this occurrence binds it.
  int variable = -1;
  bool binds = false;
};

struct Pattern {
  enum class Kind : uint8_t { Any, Name, Tuple, Constructor };

  Kind kind;
  Position at = {};
  std::string name = {};
  std::vector<Pattern> parts = {};

  int variable = -1;
  const Constructor* constructor = nullptr;
};

struct Binding {
  Pattern pattern;
  std::optional<TypeSyntax> type = {};
};

struct Weight {
  std::string name;
  Position at;
  Tensor tensor;
};

/// What a name refers to. An `int` is a variable, which is unique within its definition.
using Meaning = std::variant<std::monostate, int, const Weight*, const Definition*,
                             const Constructor*, const Operator*>;

struct Term {
  enum class Kind : uint8_t {
    Number,
    Boolean,
    Text,
    Name,
    Tuple,
    List,
    Prefix,  ///< `text` is the symbol, as it is for `Infix`.
    Infix,
    Call,   ///< The function, and then the arguments.
    Index,  ///< The subject, and then a part for each axis.
    Slice,  ///< Start, end and step.
    Omitted,
    Block,     ///< Binding `i` takes part `i`, and the last part is the value.
    If,        ///< The condition, and two blocks.
    Match,     ///< The subject, and then the arm of each binding.
    Function,  ///< The bindings are the parameters, and the one part is a block.
  };

  Kind kind;
  Position at;
  std::string text = {};
  std::vector<Term> parts = {};
  std::vector<Binding> bindings = {};
  std::optional<TypeSyntax> result = {};
  /// Names an argument.
  std::string label = {};
  int height = 1;

  Meaning meaning = {};
  /// The variables that a function captures from enclosing scopes.
  std::vector<int> captures = {};
};

struct Constructor {
  std::string name;
  Position at;
  std::vector<TypeSyntax> fields;
  int64_t tag;

  const DataType* type = nullptr;
};

struct DataType {
  std::string name;
  Position at;
  std::vector<std::string> type_parameters;
  std::vector<Constructor> constructors = {};
};

struct Definition {
  std::string name;
  bool is_entry;
  std::vector<std::string> type_parameters;
  Term function;
};

/// A program's parts point at each other, so it must not be moved or copied.
struct Program {
  Source source;
  std::vector<DataType> types = {};
  std::vector<Weight> weights = {};
  std::vector<Definition> definitions = {};
};

/// The precedence of an infix operator, from 1 for the loosest, or 0 for any other symbol.
int precedence_of(std::string_view symbol);
constexpr int kComparisonPrecedence = 1;
constexpr int kPrefixPrecedence = 8;
constexpr int kPowerPrecedence = 9;

}  // namespace tenon::lang
