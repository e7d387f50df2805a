// Gradients of objects. An object's adjoint is an object too, with one of the three tags below. A
// graph knows an object's fields only where it constructs or unpacks it, so a sum of adjoints stays
// unevaluated until the backward pass reaches the construction.

#include "ops/objects.h"

#include "gradient/tape.h"
#include "ops/control.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

constexpr int64_t kZero = 0;
/// An object with this tag holds an adjoint for each field that can have one.
constexpr int64_t kFields = 1;
constexpr int64_t kSum = 2;

Integers with_adjoints(const Builder& b, const Values& fields) {
  return filter(iota(0, std::ssize(fields)),
                [&](int64_t i) { return has_adjoint(b.dtype(fields[i])); });
}

/// Builds the recursive function `self`, which takes an object's adjoint and its fields, evaluates
/// the pending sums, and returns the fields' adjoints.
Graph opener(const std::vector<TensorType>& types, int self) {
  Builder b;
  const Value adjoint = b.input("", ops::object_type());
  const Values fields = map(types, [&](const TensorType& type) { return b.input("", type); });
  const Expr tag = ops::tag_of(b, adjoint);
  const auto open_sum = [&](Builder& body, Value sum, const Values& own) {
    const auto parts =
        map(ops::unpack(body, sum, {{ops::object_type(), ops::object_type()}}),
            [&](Value part) { return ops::invoke(body, self, concat({part}, own), {types}); });
    return map(iota(0, std::ssize(own)),
               [&](int64_t i) { return add_adjoints(body, parts[0][i], parts[1][i]); });
  };
  const auto open_other = [&](Builder& outer) {
    const Value sum = outer.capture(adjoint);
    const Values own = captured(outer, fields);
    return ops::build_if(
        outer, equal(tag, kSum),
        [&](Builder& body) { return open_sum(body, body.capture(sum), captured(body, own)); },
        [&](Builder& body) {
          return map(captured(body, own), [&](Value field) { return or_zeros(body, {}, field); });
        });
  };
  const auto open_fields = [&](Builder& body) {
    return ops::unpack(body, body.capture(adjoint), {types});
  };
  for (const Value result : ops::build_if(b, equal(tag, kFields), open_fields, open_other))
    b.output("", result);
  return std::move(b).finish();
}

}  // namespace

Value zero_object(Builder& b) { return ops::construct(b, kZero, {}); }

Value add_objects(Builder& b, Value first, Value second) {
  // Zeros are left out, or they would pile up along a list, and be opened again at each cell.
  const Expr is_first_zero = equal(ops::tag_of(b, first), kZero);
  const Expr is_second_zero = equal(ops::tag_of(b, second), kZero);
  const auto only_one = [&](Builder& outer) {
    const Values both = captured(outer, {first, second});
    const auto take_one = [&](size_t i) {
      return [&, i](Builder& body) { return Values{body.capture(both[i])}; };
    };
    return ops::build_if(outer, is_first_zero, take_one(1), take_one(0));
  };
  const auto sum = [&](Builder& body) {
    return Values{ops::construct(body, kSum, captured(body, {first, second}))};
  };
  return ops::build_if(b, is_first_zero | is_second_zero, only_one, sum)[0];
}

Values through_unpack(Builder& b, const Step& step) {
  return {ops::construct(b, kFields, map(with_adjoints(b, step.outputs), [&](int64_t i) {
                           return or_zeros(b, step.adjoints[i], step.outputs[i]);
                         }))};
}

Values through_construct(Builder& b, const Step& step) {
  const Integers positions = with_adjoints(b, step.inputs);
  const Values fields = permute(step.inputs, positions);
  const auto types = map(fields, [&](Value field) { return b.type(field); });
  const auto general = map(types, [](const TensorType& type) {
    TensorType result = type;
    for (Expr& size : result.shape) size = size.is_constant() ? size : size_symbol("size");
    return result;
  });
  const int function = step.callees.add(text("open({})", join(general, ", ")),
                                        [general](int self) { return opener(general, self); });
  return step.spread(positions,
                     ops::invoke(b, function, concat({step.adjoints[0]}, fields), {types}));
}

}  // namespace tenon::gradient
