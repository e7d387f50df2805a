#pragma once

#include <memory>
#include <string_view>
#include <variant>

#include "graph/value.h"
#include "support/tensor.h"

namespace tenon {

class Builder;

/// One field of an operator, for printing and comparing. Reals are held as constants.
struct Attribute {
  std::string_view name;
  std::variant<int64_t, std::string_view, Integers, Expr, Exprs> value;

  bool operator==(const Attribute&) const = default;
};

using Attributes = std::vector<Attribute>;

/// An operator is a struct of attributes with a `define` function, which states the operator's
/// requirements and builds its result from formulas or other operators. Its type, its value in the
/// interpreter and its generated code all follow from that function.
template <typename T>
concept Operator = requires(const T& op, Builder& builder, const Values& inputs) {
  { op.name() } -> std::convertible_to<std::string_view>;
  { op.attributes() } -> std::same_as<Attributes>;
  op.define(builder, inputs);  // Returns a Value, or Values.
};

/// Holds any operator.
class Op {
 public:
  template <Operator T>
  Op(T op) : held_(std::make_shared<Held<T>>(std::move(op))) {}  // NOLINT(*-explicit-*)

  std::string_view name() const { return held_->name(); }
  Attributes attributes() const { return held_->attributes(); }
  /// The expressions among the attributes.
  Exprs expressions() const;
  Values define(Builder& builder, const Values& inputs) const {
    return held_->define(builder, inputs);
  }

  /// The operator, if it is a `T`; else null.
  template <Operator T>
  const T* as() const {
    const auto* held = dynamic_cast<const Held<T>*>(held_.get());
    return held != nullptr ? &held->op : nullptr;
  }

  bool operator==(const Op& other) const {
    return name() == other.name() && attributes() == other.attributes();
  }

 private:
  struct Interface {
    virtual ~Interface() = default;
    virtual std::string_view name() const = 0;
    virtual Attributes attributes() const = 0;
    virtual Values define(Builder& builder, const Values& inputs) const = 0;
  };

  template <typename T>
  struct Held final : Interface {
    explicit Held(T value) : op(std::move(value)) {}
    std::string_view name() const override { return op.name(); }
    Attributes attributes() const override { return op.attributes(); }
    Values define(Builder& builder, const Values& inputs) const override {
      return {op.define(builder, inputs)};
    }

    T op;
  };

  std::shared_ptr<const Interface> held_;
};

}  // namespace tenon
