#pragma once

#include "lang/type.h"
#include "ops/objects.h"

namespace tenon::lang {

class Scope;

/// A value during partial evaluation: what the compiler knows of a term's value. Tuples and known
/// functions exist only as items, and never in a graph.
struct Item {
  enum class Kind : uint8_t {
    Number,  ///< A numeric literal that has no element type yet.
    Text,
    Constant,  ///< A weight, or a scalar that a closure holds. Functions are specialised to it.
    Tensor,
    Object,  ///< A value of a data type, or a closure that is known only at run time.
    Tuple,
    Function,  ///< A function that is known at compile time. Its parts are its captures.
  };

  Kind kind;
  std::vector<Item> parts = {};
  /// For a tensor or an object, the scope that holds it and its value there.
  Scope* scope = nullptr;
  Value value = {};
  /// The type of an object, or of a function for which one has been declared.
  Type type = {};
  /// The value of a `Number`, as a constant of int64 or float64.
  Expr number = {};
  std::optional<Tensor> constant = {};
  /// The term of a `Text`, or of a function that is a closure.
  const Term* term = nullptr;
  /// The definition, constructor or operator of a function that is not a closure.
  Meaning meaning = {};
  /// For a closure, the type arguments of the enclosing definition.
  TypeArguments type_arguments = {};

  bool is(Kind wanted) const { return kind == wanted; }
  bool is_numeric() const { return is(Kind::Number) || is(Kind::Constant) || is(Kind::Tensor); }
};

using Items = std::vector<Item>;

Item tuple_of(Items parts);
inline Item number_item(Expr number) {
  return {.kind = Item::Kind::Number, .number = std::move(number)};
}
/// Describes an item for an error message.
std::string describe(const Item& item);

/// Thrown after code that never completes at run time: a failure, or a call that never returns.
struct Diverges {};

/// A graph that is being built: a function's, or a branch's.
class Scope {
 public:
  Scope() = default;
  explicit Scope(Scope* outer)
      : b(Builder::inside(outer->b)), outer_(outer), origin_(outer->origin_) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  Item tensor(Value value) { return {.kind = Item::Kind::Tensor, .scope = this, .value = value}; }
  Item object(Value value, Type type) {
    return {.kind = Item::Kind::Object, .scope = this, .value = value, .type = std::move(type)};
  }

  /// Returns a numeric item or an object as a value of this scope, capturing it from an enclosing
  /// scope if need be. An untyped number takes `dtype`, if that is given.
  Value use(const Item& item, std::optional<DType> dtype = {});
  TensorType tensor_type_of(const Item& numeric) const;
  /// Reads an integer scalar as an index.
  Expr index(const Item& item);

  /// Lists the values of an item, which must hold no known function.
  Values flatten(const Item& item);
  /// The inverse of `flatten`, for an item of `type`.
  Item unflatten(const Type& type, const Values& values);
  /// A dummy value of `type`, for unreachable code.
  Item placeholder(const Type& type);

  /// Sets the origin of the nodes that follow.
  void set_origin(Origin origin) { b.set_origin(origin_ = std::move(origin)); }
  /// Stops the run here, and throws `Diverges`.
  [[noreturn]] void fail(const std::string& message);

  Builder b;

 private:
  Item unflatten(const Type& type, Values::const_iterator& next);

  Scope* outer_ = nullptr;
  Origin origin_;
};

/// The flattened types of a call's or an unpacking's results, with a new symbol for each `?`.
ops::ResultTypes result_types_of(const Type& type);

}  // namespace tenon::lang
