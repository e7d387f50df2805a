// Elaborates `if` and `match`. A match is compiled to a decision tree of tests on tags.

#include "lang/elaborator.h"
#include "lang/inference.h"
#include "lang/printer.h"
#include "ops/control.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon::lang {
namespace {

/// Ranks how far an item's type is still open, as those of numbers and unannotated closures are.
int looseness(const Item& item) {
  if (item.is(Item::Kind::Number)) return is_float(item.number.type()) ? 1 : 2;
  if (item.is(Item::Kind::Function))
    return item.type.is(Type::Kind::Never) &&
                   mentions_never(tuple_type(declared_parameters(item).value_or(Types(1))))
               ? 1
               : 0;
  int total = 0;
  for (const Item& part : item.parts) total += looseness(part);
  return total;
}

}  // namespace

Item Elaborator::choose(const Expr& condition, const Arm& then, const Arm& otherwise) {
  const Expr known = scope_->b.resolve(condition);
  if (known.is_constant()) return known.is_true() ? then() : otherwise();
  std::array scopes{Scope(scope_), Scope(scope_)};
  // A probe may use sizes that only a recursion's first step has, at which an arm need not be
  // valid.
  const auto attempt = [&](Scope& scope, const Arm& arm) {
    return within(scope, [&] { return deferring_errors(is_probing_, arm); });
  };
  const std::array items{attempt(scopes[0], then), attempt(scopes[1], otherwise)};

  // An arm that has a type of its own goes first, since the other may take it.
  const size_t first = items[0] && items[1] && looseness(*items[0]) > looseness(*items[1]) ? 1 : 0;
  Type type;
  for (const size_t i : {first, 1 - first}) {
    const std::optional<Item>& item = items[i];
    if (!item) continue;
    const Setting inner(scope_, &scopes[i]);
    const Type own = erased(type_of(*item, type),
                            [&](const Expr& size) { return scopes[i].b.is_known_outside(size); });
    const auto both = unite(type, own);
    if (!both)
      model_error("one branch gives {}, and another {}", first == 0 ? type : own,
                  first == 0 ? own : type);
    type = *both;
  }
  if (!type.is(Type::Kind::Never)) require_storable(type);
  std::array<Values, 2> results;
  for (size_t i = 0; i < 2 && has_values(type); ++i) {
    const Setting inner(scope_, &scopes[i]);
    const std::optional<Item>& item = items[i];
    results[i] = scope_->flatten(item ? stored(conform(*item, type)) : scope_->placeholder(type));
  }
  const Values outputs = ops::join_branches(scope_->b, known, std::move(scopes[0].b), results[0],
                                            std::move(scopes[1].b), results[1]);
  if (!has_values(type)) throw Diverges{};
  return scope_->unflatten(type, outputs);
}

Item Elaborator::choose_by_tag(const Expr& tag, const Integers& tags,
                               const std::function<Item(int64_t)>& arm) {
  if (tags.size() == 1) return arm(tags[0]);
  const size_t middle = tags.size() / 2;
  return choose(
      tag < tags[middle], [&] { return choose_by_tag(tag, take(tags, middle), arm); },
      [&] { return choose_by_tag(tag, drop(tags, middle), arm); });
}

Items Elaborator::unpack(const Item& object, const Constructor& constructor) {
  const Type fields = fields_of(constructor, object.type);
  if (!has_values(fields)) scope_->fail("this cannot be reached");
  // Even the sizes that the type states are read and checked, since a `?` passes for any size.
  ops::ResultTypes results = result_types_of(fields);
  for (TensorType& type : results.types) {
    for (Expr& size : type.shape) size = size.is_constant() ? results.new_size() : size;
  }
  return conform(scope_->unflatten(fields, ops::unpack(scope_->b, scope_->use(object), results)),
                 fields)
      .parts;
}

Item Elaborator::switch_on(const Item& object, const std::vector<const Constructor*>& listed,
                           const Case& each, const Arm& rest) {
  const std::vector<Constructor>& all = object.type.data->constructors;
  const Integers possible = filter(iota(0, std::ssize(all)), [&](int64_t tag) {
    return has_values(fields_of(all[tag], object.type));
  });
  if (possible.empty()) scope_->fail("this cannot be reached");
  const Integers tags =
      filter(possible, [&](int64_t tag) { return !rest || contains(listed, &all[tag]); });
  if (tags.empty()) return rest();
  const Expr tag =
      possible.size() > 1 ? ops::tag_of(scope_->b, scope_->use(object)) : Expr(possible[0]);
  const auto take_listed = [&] {
    return choose_by_tag(tag, tags,
                         [&](int64_t one) { return each(all[one], unpack(object, all[one])); });
  };
  if (tags.size() == possible.size()) return take_listed();
  return choose(!all_of(map(tags, [&](int64_t one) { return !equal(tag, one); })), take_listed,
                rest);
}

void require_form(const Pattern& pattern, const Item& item) {
  const bool fits = pattern.constructor != nullptr
                        ? item.type.data == pattern.constructor->type
                        : item.is(Item::Kind::Tuple) && item.parts.size() == pattern.parts.size();
  if (!fits) model_error("the pattern {} cannot match {}", pattern, describe(item));
}

Item Elaborator::match(const Items& subjects, const std::vector<Candidate>& candidates,
                       Activation& activation, const Goals& goals) {
  const auto deeper = descend();
  const Candidate& first = candidates.at(0);
  const size_t column = std::ranges::find_if_not(first.row, matches_anything) - first.row.begin();
  if (column == subjects.size()) {
    for (const auto& [pattern, item] : first.bound) bind(*pattern, item, activation);
    for (size_t i = 0; i < subjects.size(); ++i) bind(*first.row[i], subjects[i], activation);
    return evaluate(*first.arm, activation, goals);
  }
  const Item& subject = subjects[column];
  const auto go_on = [&](const Pattern& head, const Items& parts) {
    std::vector<Candidate> left;
    for (Candidate one : candidates) {
      auto row = specialize_row(one.row, column, head);
      if (!row) continue;
      if (matches_anything(one.row[column])) one.bound.emplace_back(one.row[column], subject);
      one.row = std::move(*row);
      left.push_back(std::move(one));
    }
    return match(concat(concat(take(subjects, column), parts), drop(subjects, column + 1)), left,
                 activation, goals);
  };
  const Row heads = heads_in(map(candidates, &Candidate::row), column);
  require_form(*heads[0], subject);
  if (subject.is(Item::Kind::Tuple)) return go_on(*heads[0], subject.parts);
  return switch_on(
      subject, map(heads, &Pattern::constructor),
      [&](const Constructor& one, const Items& fields) {
        return go_on(**std::ranges::find(heads, &one, &Pattern::constructor), fields);
      },
      [&] { return go_on({Pattern::Kind::Any}, {}); });
}

}  // namespace tenon::lang
