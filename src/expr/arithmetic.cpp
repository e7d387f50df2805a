#include "expr/arithmetic.h"

#include "expr/contraction.h"
#include "expr/index_rules.h"
#include "expr/instruction.h"
#include "expr/narrow.h"
#include "expr/polynomial.h"
#include "expr/scalar.h"
#include "expr/walk.h"
#include "support/ranges.h"

namespace tenon {
namespace {

template <typename T>
T value_of(const Expr& constant) {
  if constexpr (std::floating_point<T>) {
    return static_cast<T>(std::bit_cast<double>(constant.node()->payload));
  } else {
    return constant.node()->payload;
  }
}

/// A narrow type's `value` is its bits.
template <typename T>
Expr constant_of(DType type, T value) {
  if constexpr (std::floating_point<T>) {
    return real(type, value);
  } else {
    if (!is_narrow(type)) return integer(type, value);
    return detail::intern(Kind::Constant, type, {}, scalar::IntegerType(type).wrap(value));
  }
}

Expr fold_conversion(Kind kind, DType type, const Expr& x) {
  return scalar::with_holder(x.type(), [&]<typename From>(From) {
    return scalar::with_holder(type, [&]<typename To>(To) {
      return scalar::with_conversion<From, To>(kind, x.type(), type, [&](auto convert) {
        return constant_of(type, convert(value_of<From>(x)));
      });
    });
  });
}

Expr fold_binary(Kind kind, const Expr& a, const Expr& b) {
  return scalar::with_holder(a.type(), [&]<typename T>(T) {
    return scalar::with_binary<T>(kind, a.type(), [&](auto apply) {
      const DType type = is_comparison(kind) ? DType::Bool : a.type();
      return constant_of(type, apply(value_of<T>(a), value_of<T>(b)));
    });
  });
}

bool has_value(const Expr& x, int64_t value) {
  return x.as_integer() == value || x.as_real() == static_cast<double>(value);
}

/// Whether `x` is arithmetic on dimensions alone, too small to overflow.
bool is_size(const Expr& x) {
  return !x.has_loads() && std::ranges::all_of(variables_in({x}), [](const Expr& symbol) {
    return !symbol.extent().defined() && symbol.bounds().low >= -2 * kLargestSize;
  });
}

/// The index that `x` holds, if it is a dimension that a model has read into an integer tensor.
/// As in the frameworks that export such code, a size is taken to fit the integer that holds it.
Expr held_size(const Expr& x) {
  if (x.type() != DType::Int64 && x.type() != DType::Int32) return {};
  const bool holds = x.is(Kind::Cast) && x.operand(0).type() == DType::Index && !x.has_loads();
  return holds && is_size(x.operand(0)) ? x.operand(0) : Expr();
}

/// Both operands as indices, if they are sizes or constants.
std::optional<std::pair<Expr, Expr>> as_sizes(const Expr& a, const Expr& b) {
  const auto lift = [](const Expr& x) {
    return x.is_constant() && is_signed(x.type()) ? Expr(x.node()->payload) : held_size(x);
  };
  if (a.type() == DType::Index || (a.is_constant() && b.is_constant())) return std::nullopt;
  const Expr x = lift(a);
  const Expr y = lift(b);
  if (!x.defined() || !y.defined()) return std::nullopt;
  return std::pair(x, y);
}

/// Whether sums and products with `size` stay far from overflow, where integers wrap.
bool is_far_from_overflow(const Expr& size) {
  constexpr int64_t kLimit = int64_t{1} << 24;
  constexpr size_t kMostAtoms = 4;
  constexpr size_t kMostTerms = 16;
  const auto is_small = [](const Expr& part) {
    const int64_t constant = part.as_integer().value_or(0);
    return constant < kLimit && constant > -kLimit;
  };
  const Polynomial value(size);
  return std::ranges::all_of(subexpressions({size}), is_small) &&
         value.terms().size() <= kMostTerms &&
         std::ranges::all_of(value.terms(), [](const Polynomial::Term& term) {
           return term.atoms.size() <= kMostAtoms;
         });
}

/// Does a model's arithmetic on its dimensions in indices, where it can be simplified.
Expr binary_on_sizes(Kind kind, const Expr& a, const Expr& b) {
  const auto sizes = as_sizes(a, b);
  if (!sizes) return {};
  const auto& [x, y] = *sizes;
  if (is_comparison(kind)) return binary(kind, x, y);
  const bool grows = kind != Kind::Min && kind != Kind::Max;
  if (kind > Kind::Max || (grows && !(is_far_from_overflow(x) && is_far_from_overflow(y))))
    return {};
  return cast(a.type(), binary(kind, x, y));
}

Expr simplify_logic(Kind kind, const Expr& a, const Expr& b) {
  if (kind != Kind::And && kind != Kind::Or) return {};
  const bool absorbing = kind == Kind::Or;
  if (a.is_constant()) return a.is_true() == absorbing ? a : b;
  if (b.is_constant()) return b.is_true() == absorbing ? b : a;
  return a == b ? a : Expr();
}

Expr simplify_data(Kind kind, const Expr& a, const Expr& b) {
  if (a.type() == DType::Bool) return simplify_logic(kind, a, b);
  if (kind == Kind::Add && b.as_integer() == 0) return a;
  if (kind == Kind::Sub && b == integer(b.type(), 0)) return a;
  if ((kind == Kind::Mul || kind == Kind::Div) && has_value(b, 1)) return a;
  if (kind == Kind::Add && a.as_integer() == 0) return b;
  if (kind == Kind::Mul && has_value(a, 1)) return b;
  if (kind == Kind::Equal && a == b && !is_float(a.type())) return boolean(true);
  return binary_on_sizes(kind, a, b);
}

std::pair<Expr, Expr> unify_types(const Expr& a, const Expr& b) {
  if (a.type() == b.type()) return {a, b};
  if (a.type() == DType::Index && a.is_constant()) return {cast(b.type(), a), b};
  if (b.type() == DType::Index && b.is_constant()) return {a, cast(a.type(), b)};
  internal_error("operands of types {} and {}", a.type(), b.type());
}

Expr choose(Kind kind, const Expr& condition, const Expr& first, const Expr& second) {
  ensure(condition.type() == DType::Bool, "a condition is a boolean");
  const auto [a, b] = unify_types(first, second);
  if (condition.is_constant()) return condition.is_true() ? a : b;
  if (a == b) return a;
  if (a.is_true() && b.is_false()) return condition;
  if (condition.is(Kind::Not)) return choose(kind, condition.operand(0), b, a);
  if (a.is(kind) && a.operand(2) == b && !a.operand(0).has_loads()) {
    return choose(kind, condition & a.operand(0), a.operand(1), b);
  }
  if (const auto sizes = as_sizes(a, b); sizes && is_size(condition)) {
    return cast(a.type(), select(condition, sizes->first, sizes->second));
  }
  // Where two indices are equal, either stands for the other.
  if (condition.is(Kind::Equal) && a.type() == DType::Index &&
      (condition.operands() == Exprs{a, b} || condition.operands() == Exprs{b, a})) {
    return b;
  }
  if (!a.has_loads() && !b.has_loads()) kind = Kind::Select;
  return detail::intern(kind, a.type(), {condition, a, b});
}

/// Every bitcast of a narrow type is to or from its raw type.
Expr bitcast_narrow(DType type, const Expr& x) {
  ensure(byte_size(type) == byte_size(x.type()), "a bitcast keeps the width");
  const DType raw = raw_type(type);
  if (type != raw && x.type() != raw) return bitcast(type, bitcast(raw, x));
  if (x.is_constant()) return constant_of(type, x.node()->payload);
  if (x.is(Kind::Bitcast) && x.operand(0).type() == type) return x.operand(0);
  return detail::intern(Kind::Bitcast, type, {x});
}

Expr widened(const Expr& x) { return cast(wide_type(x.type()), x); }

}  // namespace

Expr cast(DType type, const Expr& x) {
  if (x.type() == type) return x;
  // Float8E8M0 has no zero, so without saturation zero would become NaN.
  if (is_narrow(type)) return narrow(type, x, {.saturate = type == DType::Float8E8M0});
  if (is_narrow(x.type())) return widen(type, x);
  if (x.is_constant()) return fold_conversion(Kind::Cast, type, x);
  if (type == DType::Bool) return !equal(x, 0);
  if (const Expr size = held_size(x); size.defined()) return cast(type, size);
  if (x.is(Kind::Cast) && x.type() == DType::Int64 && x.operand(0).type() == DType::Index) {
    return cast(type, x.operand(0));
  }
  return detail::intern(Kind::Cast, type, {x});
}

Expr bitcast(DType type, const Expr& x) {
  if (x.type() == type) return x;
  if (is_narrow(type) || is_narrow(x.type())) return bitcast_narrow(type, x);
  ensure(info(type).bits == info(x.type()).bits, "a bitcast keeps the width");
  if (is_float(type) == is_float(x.type())) return cast(type, x);
  if (x.is_constant()) return fold_conversion(Kind::Bitcast, type, x);
  return detail::intern(Kind::Bitcast, type, {x});
}

Expr unary(Kind kind, const Expr& x) {
  if (is_narrow(x.type())) return cast(x.type(), unary(kind, widened(x)));
  if (x.is_constant()) {
    return scalar::with_holder(x.type(), [&]<typename T>(T) {
      return scalar::with_unary<T>(
          kind, x.type(), [&](auto apply) { return constant_of(x.type(), apply(value_of<T>(x))); });
    });
  }
  if (kind == Kind::Neg && !is_float(x.type())) return 0 - x;
  if (kind == Kind::Abs && !is_float(x.type())) return is_signed(x.type()) ? max(x, -x) : x;
  if ((kind == Kind::Neg || kind == Kind::Not) && x.is(kind)) return x.operand(0);
  return detail::intern(kind, x.type(), {x});
}

Expr binary(Kind kind, const Expr& first, const Expr& second) {
  const auto [a, b] = unify_types(first, second);
  if (is_narrow(a.type())) {
    return cast(is_comparison(kind) ? DType::Bool : a.type(), binary(kind, widened(a), widened(b)));
  }
  const bool may_overflow = a.type() == DType::Index && kind <= Kind::Mul;
  if (a.is_constant() && b.is_constant() && !may_overflow) return fold_binary(kind, a, b);
  if (a.type() == DType::Index) return detail::simplify_index(kind, a, b);
  if (Expr simpler = simplify_data(kind, a, b); simpler.defined()) return simpler;
  return detail::intern(kind, is_comparison(kind) ? DType::Bool : a.type(), {a, b});
}

Expr mul_add(const Expr& a, const Expr& b, const Expr& c) {
  if (!is_float(a.type()) || (a.is_constant() && b.is_constant())) return a * b + c;
  ensure(a.type() == b.type() && a.type() == c.type(), "a multiply-add has one type");
  return detail::intern(Kind::MulAdd, a.type(), {a, b, c});
}

Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return choose(Kind::Select, condition, a, b);
}

Expr guarded(const Expr& condition, const Expr& a, const Expr& b) {
  return choose(Kind::Guarded, condition, a, b);
}

Expr with_operands(const Expr& original, const Exprs& operands) {
  if (operands == original.operands()) return original;
  const Kind kind = original.kind();
  if (is_unary(kind)) return unary(kind, operands[0]);
  if (is_binary(kind)) return binary(kind, operands[0], operands[1]);
  switch (kind) {
    case Kind::Load: return load(original.type(), original.source(), operands);
    case Kind::Cast:
      return is_narrow(original.type())
                 ? narrow(original.type(), operands[0], narrowing_of(original))
                 : cast(original.type(), operands[0]);
    case Kind::Contract: return detail::with_contraction_operands(original, operands);
    case Kind::Bitcast: return bitcast(original.type(), operands[0]);
    case Kind::MulAdd: return mul_add(operands[0], operands[1], operands[2]);
    case Kind::Instruction: return apply(instruction_of(original), original.type(), operands);
    default: return choose(kind, operands[0], operands[1], operands[2]);
  }
}

Expr expand(const Expr& node) {
  if (const auto term = contraction_term(node)) return term->arithmetic();
  return is_narrow_cast(node) ? expand_narrow_cast(node) : node;
}

Expr product(const Exprs& factors) {
  Expr result = 1;
  for (const Expr& factor : factors) result = result * factor;
  return result;
}

Expr all_of(const Exprs& conditions) {
  Expr result = boolean(true);
  for (const Expr& condition : conditions) result = result & condition;
  return result;
}

Exprs conjuncts(const Expr& condition) {
  if (condition.is_true()) return {};
  if (!condition.is(Kind::And)) return {condition};
  return concat(conjuncts(condition.operand(0)), conjuncts(condition.operand(1)));
}

Expr flatten(const Exprs& indices, const Exprs& shape) {
  ensure(indices.size() == shape.size(), "one index for each dimension");
  Expr position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    position = position * shape[axis] + indices[axis];
  return position;
}

Exprs unflatten(const Expr& position, const Exprs& shape) {
  Exprs indices(shape.size());
  Expr rest = position;
  for (size_t axis = shape.size(); axis-- > 0;) {
    const bool outermost =
        std::ranges::all_of(take(shape, axis), [](const Expr& n) { return n == 1; });
    if (shape[axis] == 1) {
      indices[axis] = 0;
    } else {
      indices[axis] = outermost ? rest : floor_mod(rest, shape[axis]);
      rest = floor_div(rest, shape[axis]);
    }
  }
  return indices;
}

Exprs to_exprs(const Integers& values) { return {values.begin(), values.end()}; }

std::optional<Integers> to_integers(const Exprs& values) {
  Integers result;
  for (const Expr& value : values) {
    const auto number = value.as_integer();
    if (!number) return std::nullopt;
    result.push_back(*number);
  }
  return result;
}

Expr element_of(const Tensor& tensor, int64_t position) {
  return scalar::with_storage(tensor.dtype(), [&]<typename Stored>(Stored) {
    return constant_of(tensor.dtype(), scalar::read<Stored>(tensor.bytes().data(), position));
  });
}

Tensor tensor_of(DType dtype, Integers shape, const Exprs& constants) {
  ensure(element_count(shape) == std::ssize(constants), "one constant for each element");
  return Tensor::filled(dtype, std::move(shape), [&](std::byte* data) {
    scalar::with_storage(dtype, [&]<typename Stored>(Stored) {
      for (int64_t position = 0; position < std::ssize(constants); ++position) {
        const Expr value = cast(dtype, constants[position]);
        scalar::write<Stored>(data, position, value_of<scalar::Holder<Stored>>(value));
      }
    });
  });
}

}  // namespace tenon
