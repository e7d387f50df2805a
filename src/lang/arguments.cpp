#include "lang/arguments.h"

#include "lang/operators.h"
#include "ops/checks.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

Items parts_of(const Item& item, size_t count) {
  return item.is(Item::Kind::Tuple) ? item.parts : Items(count, item);
}

}  // namespace

Values Arguments::tensors(const std::vector<size_t>& positions) {
  for (const size_t position : positions) {
    if (!item(position).is_numeric()) reject(position, "a tensor", item(position));
  }
  return use_together(map(positions, [&](size_t position) { return item(position); }));
}

Values Arguments::tensor_tuple(size_t position) {
  const Item& tuple = item(position);
  if (!tuple.is(Item::Kind::Tuple) || tuple.parts.empty() ||
      !std::ranges::all_of(tuple.parts, &Item::is_numeric))
    reject(position, "a tuple of tensors", tuple);
  return use_together(tuple.parts);
}

Values Arguments::use_together(const Items& items) {
  std::optional<DType> dtype;
  for (const Item& one : items) {
    if (one.is(Item::Kind::Number) && is_float(one.number.type())) dtype = DType::Float32;
  }
  const auto typed =
      std::ranges::find_if(items, [](const Item& one) { return !one.is(Item::Kind::Number); });
  if (typed != items.end()) dtype = scope.tensor_type_of(*typed).dtype;
  return map(items, [&](const Item& one) { return scope.use(one, dtype); });
}

Expr Arguments::index(size_t position, int64_t fallback) {
  return has(position) ? scope.index(item(position)) : fallback;
}

Exprs Arguments::indices(size_t position, size_t count) {
  return map(parts_of(item(position), count), [&](const Item& part) { return scope.index(part); });
}

Expr Arguments::constant(size_t position, const Item& item) {
  if (item.is(Item::Kind::Number)) return item.number;
  const auto known = item.is_numeric() && scope.tensor_type_of(item).shape.empty()
                         ? b.contents(scope.use(item))
                         : std::nullopt;
  if (!known || !known->front().is_constant())
    reject(position, "a scalar that is known at compile time", item);
  return known->front();
}

int64_t Arguments::integer(size_t position, int64_t fallback) {
  const Integers values = integers(position, 1, {fallback});
  if (values.size() != 1) reject(position, "one integer", item(position));
  return values[0];
}

Integers Arguments::integers(size_t position, size_t count, const Integers& fallback) {
  constexpr int64_t kLimit = int64_t{1} << 24;
  if (!has(position)) return fallback;
  return map(parts_of(item(position), count), [&](const Item& part) {
    const Expr value = constant(position, part);
    const int64_t number = is_integer(value.type()) ? value.as_integer().value_or(0) : kLimit;
    if (number >= kLimit || number <= -kLimit)
      reject(position, text("an integer within {} of zero", kLimit), part);
    return number;
  });
}

int64_t Arguments::axis(size_t position, int64_t rank, int64_t fallback) {
  return ops::normalize_axis(integer(position, fallback), rank);
}

double Arguments::real(size_t position, double fallback) {
  return has(position) ? cast(DType::Float64, constant(position, item(position))).as_real().value()
                       : fallback;
}

bool Arguments::flag(size_t position, bool fallback) {
  if (!has(position)) return fallback;
  const Expr value = constant(position, item(position));
  if (value.type() != DType::Bool) reject(position, "true or false", item(position));
  return value.is_true();
}

const std::string& Arguments::words(size_t position) const {
  if (!item(position).is(Item::Kind::Text)) reject(position, "a text", item(position));
  return item(position).term->text;
}

size_t Arguments::choice(size_t position, const std::vector<std::string_view>& options) const {
  const size_t chosen =
      has(position) ? std::ranges::find(options, words(position)) - options.begin() : 0;
  if (chosen == options.size())
    model_error("{} is none of {}", quote(words(position)), join(options, ", ", quote));
  return chosen;
}

Item Arguments::results(const Values& values) {
  return tuple_of(map(values, [&](Value value) { return result(value); }));
}

void Arguments::reject(size_t position, std::string_view wanted, const Item& item) const {
  model_error("{} must be {}, not {}", quote(op_.parameters[position]), wanted, describe(item));
}

}  // namespace tenon::lang
