#include "import/expressions.h"

#include <bit>

#include "import/safe_loads.h"
#include "ops/division.h"
#include "ops/elementwise.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace {

DType type_named(const std::string& name) {
  return name == "index" ? DType::Index : dtype_named(name).value();
}

Expr literal(DType type, int64_t number) {
  return is_real(type) ? real(type, std::bit_cast<double>(number)) : integer(type, number);
}

/// Clamps an index divisor to at least 1, as the simplifier assumes. A divisor of 0 stops the run,
/// unless it lies in an arm that is not taken.
Expr safe_divisor(const Expr& dividend, const Expr& divisor) {
  if (divisor.type() != DType::Index || divisor.bounds().low != 0) return divisor;
  const auto vanishes_with_it = [&](const Expr& one) {
    return one.extent().defined() && substitute(one.extent(), {divisor}, {0}) == Expr(0);
  };
  return std::ranges::any_of(variables_in({dividend}), vanishes_with_it) ? divisor
                                                                         : max(divisor, 1);
}

bool is_integer_division(const std::string& name) {
  return name == "floor_div" || name == "floor_mod";
}

Expr call(const std::string& name, const Exprs& x) {
  if (!is_integer_division(name)) return ops::compute_named(name, x);
  const Kind kind = name == "floor_div" ? Kind::FloorDiv : Kind::FloorMod;
  return binary(kind, x[0], safe_divisor(x[0], x[1]));
}

class Reader {
 public:
  Reader(Builder& b, const Definition& definition, const Values& inputs, bool names_origins)
      : b_(b), definition_(definition), inputs_(inputs), names_origins_(names_origins) {}

  Values run() {
    for (const Term& term : definition_.terms) {
      is_defined_.push_back(is_defined(term));
      results_.push_back(read(term));
    }
    return map(definition_.outputs, [&](int64_t term) { return tensor(term); });
  }

 private:
  using Result = std::variant<Expr, Value>;

  Value tensor(int64_t term) const { return std::get<Value>(results_.at(term)); }
  Exprs scalars(const Integers& terms) const {
    return map(terms, [&](int64_t term) { return std::get<Expr>(results_.at(term)); });
  }

  /// The condition that a scalar term divides no integer by zero. Tensors are checked when built.
  Expr is_defined(const Term& term) const {
    const Exprs parts = map(term.operands, [&](int64_t one) { return is_defined_.at(one); });
    if (term.kind == "where")
      return parts[0] & guarded(scalars(term.operands)[0], parts[1], parts[2]);
    if (term.kind == "call" && is_integer_division(term.text))
      return all_of(parts) & !equal(scalars(term.operands)[1], 0);
    return term.kind == "call" || term.kind == "cast" || term.kind == "load" ? all_of(parts)
                                                                             : boolean(true);
  }

  /// Checks the divisors of a term at each point of `axes`.
  void require_defined(int64_t term, const Exprs& axes) {
    if (is_defined_.at(term).is_true()) return;
    const Expr holds = with_safe_loads(b_, is_defined_.at(term), axes);
    if (!holds.has_loads() && !depends_on_any(holds, axes)) {
      b_.require(holds | equal(product(extents_of(axes)), 0), ops::division_by_zero());
      return;
    }
    b_.require_everywhere(
        extents_of(axes), [&](const Exprs& at) { return substitute(holds, axes, at); },
        ops::division_by_zero());
  }

  Result read(const Term& term) {
    const auto& [kind, operands, words, number] = term;
    if (kind == "input") return inputs_.at(number);
    if (kind == "constant") return b_.constant(definition_.constants.at(number));
    if (kind == "size") return b_.shape(tensor(operands[0])).at(number);
    if (kind == "literal") return literal(type_named(words), number);
    if (kind == "load") {
      const Value source = tensor(operands[0]);
      return load(b_.dtype(source), source.id, scalars(drop(operands, 1)));
    }
    const Exprs x = scalars(operands);
    if (kind == "cast") return cast(type_named(words), x[0]);
    if (kind == "where") return guarded(x[0], x[1], x[2]);
    if (kind == "call") return call(words, x);
    if (kind == "same") {
      b_.require(equal(x[0], x[1]), Message("{} is {}, not {}", words, x[0], x[1]));
      return x[0];
    }
    if (kind == "axis") {
      require_defined(operands[0], {});
      b_.require(x[0] >= 0, Message("an axis would have {} elements", x[0]));
      return axis("i", x[0]);
    }
    return add_formula(term, x);
  }

  Value add_formula(const Term& term, const Exprs& x) {
    const std::array reducers{Reducer::Sum, Reducer::Product, Reducer::Min, Reducer::Max};
    const Reducer reducer =
        *std::ranges::find(reducers, term.kind, [](Reducer one) { return to_string(one); });
    const Origin origin = Origin::named("tensor", term.text);
    if (names_origins_) b_.set_origin(origin);
    const Exprs axes = drop(x, 1);
    const Shape extents = extents_of(axes);
    try {
      require_defined(term.operands[0], axes);
      return b_.reduce(
          reducer, take(extents, term.number), drop(extents, term.number),
          [&, body = with_safe_loads(b_, x[0], axes)](const Exprs& at, const Exprs& over) {
            return substitute(body, axes, concat(at, over));
          });
    } catch (const Error& error) {
      throw error.within(origin);
    }
  }

  Builder& b_;
  const Definition& definition_;
  const Values& inputs_;
  bool names_origins_;
  // Both vectors have an entry for each term.
  std::vector<Result> results_;
  Exprs is_defined_;
};

}  // namespace

Values add_definition(Builder& b, const Definition& definition, const Values& inputs,
                      bool names_origins) {
  return Reader(b, definition, inputs, names_origins).run();
}

}  // namespace tenon
