#pragma once

#include <map>

#include "graph/value.h"
#include "lang/syntax.h"

namespace tenon::lang {

/// The type of a value, with no type variables left in it.
struct Type {
  enum class Kind : uint8_t {
    Never,  ///< Has no values, and so fits anywhere. `Nil` is a list of it.
    Tensor,
    Tuple,
    Data,
    Function,
  };

  Kind kind = Kind::Never;
  /// An undefined size means `?`. Within a data or function type, all other sizes are constants.
  TensorType tensor = {};
  const DataType* data = nullptr;
  /// A tuple's parts, a data type's arguments, or a function's parameters and then its result.
  std::vector<Type> parts = {};

  bool is(Kind wanted) const { return kind == wanted; }
  bool operator==(const Type&) const = default;
};

using Types = std::vector<Type>;
using TypeArguments = std::map<std::string, Type>;

inline Type tensor_type(TensorType tensor) { return {Type::Kind::Tensor, std::move(tensor)}; }
inline Type tuple_type(Types parts) {
  return {.kind = Type::Kind::Tuple, .parts = std::move(parts)};
}
inline Type data_type(const DataType& data, Types arguments) {
  return {Type::Kind::Data, {}, &data, std::move(arguments)};
}

/// Prints a type in the language's syntax, with `_` for `Never`.
std::string to_string(const Type& type);
/// A key that identifies a type exactly, provided that its sizes are not symbolic.
std::string key_of(const Type& type);

/// Replaces each size for which `stays` is false with `?`.
Type erased(Type type, const std::function<bool(const Expr&)>& stays = &Expr::is_constant);
/// The join of two types: the narrowest that both fit, if there is one.
std::optional<Type> unite(const Type& a, const Type& b);
/// Whether a value of `actual` may be taken for one of `expected`. A `?` agrees with any size: an
/// object holds its fields' sizes, and they are checked where it is unpacked.
bool fits(const Type& actual, const Type& expected);

bool mentions_never(const Type& type);
/// Whether a type may have values. No stored closure has `Never` in its type, so such a type has
/// none.
bool has_values(const Type& type);
/// Refuses a value that holds a function whose type is not fully known.
void require_storable(const Type& type);

/// Builds a type from its syntax and type arguments. `named_size` gives the value of a named size.
Type instantiate(const TypeSyntax& syntax, const TypeArguments& arguments,
                 const std::function<Expr(const TypeSyntax&)>& named_size = {});
/// The types of a constructor's fields, as a tuple, for a value of the data type `type`.
Type fields_of(const Constructor& constructor, const Type& type);

}  // namespace tenon::lang
