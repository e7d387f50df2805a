#pragma once

#include "lang/type.h"
#include "ops/objects.h"

namespace tenon::lang {

class Scope;

/// What the compiler knows of a term's value. Tuples and known functions exist only here.
struct Item {
  enum class Kind : uint8_t {
    Number,  ///< One that has yet to meet a type.
    Text,
    Constant,  ///< A weight, or a scalar that a closure holds. Functions are specialised to it.
    Tensor,
    Object,  ///< A value of a data type, or a closure that is known only at run time.
    Tuple,
    Function,  ///< One that is known now. Its parts are what it captures.
  };

  Kind kind;
  std::vector<Item> parts = {};
  /// Of a tensor or an object.
  Scope* scope = nullptr;
  Value value = {};
  /// Of an object; and of a function, if one has been declared for it.
  Type type = {};
  /// A constant of int64 or float64.
  Expr number = {};
  std::optional<Tensor> constant = {};
  /// The text, or the function if it is a closure.
  const Term* term = nullptr;
  /// Any other function.
  Meaning meaning = {};
  /// Those of the definition around a closure.
  TypeArguments type_arguments = {};

  bool is(Kind wanted) const { return kind == wanted; }
  bool is_numeric() const { return is(Kind::Number) || is(Kind::Constant) || is(Kind::Tensor); }
};

using Items = std::vector<Item>;

Item tuple_of(Items parts);
inline Item number_item(Expr number) {
  return {.kind = Item::Kind::Number, .number = std::move(number)};
}
/// For a message.
std::string describe(const Item& item);

/// Thrown where the run cannot go on, as it has failed or is in a call that never comes back.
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

  /// A numeric item or an object, of this scope or one around it, as a value here. A number takes
  /// `dtype`, if that is given.
  Value use(const Item& item, std::optional<DType> dtype = {});
  TensorType tensor_type_of(const Item& numeric) const;
  /// An integer scalar as an index.
  Expr index(const Item& item);

  /// The values that hold an item with no known function in it.
  Values flatten(const Item& item);
  /// The reverse, for an item of `type`.
  Item unflatten(const Type& type, const Values& values);
  /// What stands for a value of `type` where the run cannot come.
  Item placeholder(const Type& type);

  /// Says where the nodes that follow come from.
  void set_origin(Origin origin) { b.set_origin(origin_ = std::move(origin)); }
  /// Stops the run here, and throws `Diverges`.
  [[noreturn]] void fail(const std::string& message);

  Builder b;

 private:
  Item unflatten(const Type& type, Values::const_iterator& next);

  Scope* outer_ = nullptr;
  Origin origin_;
};

/// How a value of `type` arrives from a call or an object. Each `?` is bound there.
ops::Arrival arrival_of(const Type& type);

}  // namespace tenon::lang
