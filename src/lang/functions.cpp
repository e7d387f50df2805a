// Builds the functions that exist at run time: specialisations, and the dispatchers that branch on
// the tag of a stored closure.

#include "lang/elaborator.h"
#include "support/ranges.h"
#include "support/setting.h"

namespace tenon::lang {
namespace {

constexpr const char* kDispatcher = "closure";

}  // namespace

Item Elaborator::call_specialized(const Request& request, const Items& arguments) {
  const auto bounded = [&](const auto& self, Item item) -> Item {
    if (is_nested_in_itself(item)) return stored(item);
    for (Item& part : item.parts) part = self(self, std::move(part));
    return item;
  };
  Values values;
  TypeSummary summary =
      summarize(*scope_, bounded(bounded, tuple_of(arguments)), values, request.parameters);
  const int function = is_probing_ ? -1 : specialize(request, std::move(summary));
  if (has_values(request.result))
    return scope_->unflatten(
        request.result, ops::invoke(scope_->b, function, values, result_types_of(request.result)));
  ops::invoke(scope_->b, function, values, {});
  throw Diverges{};
}

int Elaborator::specialize(const Request& request, TypeSummary arguments) {
  constexpr int kMostNested = 32;
  constexpr int kMostOfOneFunction = 4000;
  // Sizes that change from one level of a recursion to the next become symbols.
  int nested = 0;
  for (int up = current_; up >= 0; up = specializations_[up].parent) {
    const Specialization& outer = specializations_[up];
    if (outer.request.variant == request.variant && outer.arguments.form == arguments.form)
      arguments.widen(outer.arguments);
    if (outer.request.name == request.name) ++nested;
  }
  const std::string key = text("{} {}", request.variant, arguments.key());
  const auto [entry, is_new] =
      function_numbers_.try_emplace(key, static_cast<int>(specializations_.size()));
  if (!is_new) return entry->second;
  const bool has_too_many = ++counts_by_name_[request.name] > kMostOfOneFunction;
  if (has_too_many && nested == 0)
    model_error("{} is called with over {} different types", request.name, kMostOfOneFunction);
  if (has_too_many || nested > kMostNested)
    model_error("{} is called with new types at each level of a recursion", request.name);
  specializations_.push_back({request, std::move(arguments), current_, site_});
  return entry->second;
}

Graph Elaborator::build(int function) {
  const Specialization& one = specializations_[function];
  const Type result = erased(one.request.result);
  current_ = function;
  site_ = one.site;
  Scope scope;
  located(one.site, [&] {
    scope.set_origin(to_string(one.site));
    const auto given = within(
        scope, [&] { return stored(one.request.body(one.arguments.as_inputs(scope).parts)); });
    if (given && !has_values(result)) model_error("the type of its result cannot be inferred");
    for (const Value value :
         has_values(result) ? scope.flatten(given ? *given : scope.placeholder(result)) : Values())
      scope.b.output("", value);
  });
  return std::move(scope.b).finish();
}

std::vector<Function> Elaborator::finish() {
  std::vector<Function> functions;
  // A dispatcher is built again if more kinds of closure have been stored since.
  std::vector<size_t> closures_seen;
  for (bool has_converged = false; !std::exchange(has_converged, true);) {
    for (size_t i = 0; i < specializations_.size(); ++i) {
      const Request& request = specializations_[i].request;
      if (i == functions.size()) {
        functions.push_back({request.name, {}});
        closures_seen.emplace_back();
      } else if (!request.variant.starts_with(kDispatcher) ||
                 closures_seen[i] == closures_.size()) {
        continue;
      }
      closures_seen[i] = closures_.size();
      functions[i].graph = build(static_cast<int>(i));
      has_converged = false;
    }
  }
  return functions;
}

Item Elaborator::stored(const Item& item) {
  if (item.is(Item::Kind::Tuple))
    return tuple_of(map(item.parts, [&](const Item& part) { return stored(part); }));
  if (!item.is(Item::Kind::Function)) return item;
  const Type type = type_of(item);
  require_storable(type);
  Values values;
  TypeSummary summary = summarize_closure(conform(item, type), values);
  int64_t tag = 0;
  if (!is_probing_) {
    const auto [entry, is_new] = closure_tags_.try_emplace(summary.key(), std::ssize(closures_));
    if (is_new) closures_.push_back(std::move(summary));
    tag = entry->second;
  }
  return scope_->object(ops::construct(scope_->b, tag, values), type);
}

/// Summarises a closure that is about to be stored. One that makes more of its own kind, as a
/// stream does, could yield new sizes or scalars for ever. So after a few, these become run-time
/// values.
TypeSummary Elaborator::summarize_closure(Item function, Values& values) {
  constexpr int kFewKinds = 6;
  const auto has_same_term = [&](const TypeSummary& other) {
    return other.item.term == function.term;
  };
  if (std::ranges::count_if(closures_, has_same_term) < kFewKinds)
    return summarize(*scope_, function, values);
  Values own;
  if (TypeSummary known = summarize(*scope_, function, own); closure_tags_.contains(known.key())) {
    values = own;
    return known;
  }
  const auto release_scalars = [&](const auto& self, Item& item) -> void {
    if (item.constant && item.constant->size() == 1) item = scope_->tensor(scope_->use(item));
    for (Item& part : item.parts) self(self, part);
  };
  release_scalars(release_scalars, function);
  TypeSummary summary = summarize(*scope_, function, values);
  for (const TypeSummary& other : closures_) {
    if (other.form == summary.form) summary.widen(other);
  }
  return summary;
}

Item Elaborator::call_stored(const Item& closure, const Items& arguments) {
  const Types& parts = closure.type.parts;
  const Request request{
      kDispatcher, kDispatcher, tuple_type(concat({closure.type}, take(parts, arguments.size()))),
      parts.back(), [this](const Items& own) { return dispatch(own[0], drop(own, 1)); }};
  return call_specialized(request, concat({closure}, stored(tuple_of(arguments)).parts));
}

Item Elaborator::dispatch(const Item& closure, const Items& arguments) {
  const Integers tags = filter(iota(0, std::ssize(closures_)), [&](int64_t tag) {
    return fits(closures_[tag].item.type, closure.type);
  });
  const auto misfit = [&]() -> Item {
    scope_->fail(text("a function does not have the sizes of {}", closure.type));
  };
  if (tags.empty()) return misfit();
  const auto run = [&](int64_t tag) {
    const TypeSummary& summary = closures_[tag];
    // Each use binds symbols of its own.
    ops::ResultTypes results;
    Substitution symbols;
    for (const TensorType& type : summary.types)
      results.types.push_back(ops::parameter_type(type, symbols));
    for (const TensorType& type : results.types)
      results.binds = variables_in(concat(results.binds, type.shape));
    const Item function =
        summary.fill(*scope_, ops::unpack(scope_->b, scope_->use(closure), results));
    // A closure of another type can reach here only through a `?`, and may never do so.
    return deferring_errors(function.type != closure.type,
                            [&] { return call(function, arguments, {closure.type.parts.back()}); });
  };
  const Expr tag = ops::tag_of(scope_->b, scope_->use(closure));
  return choose(all_of(map(tags, [&](int64_t one) { return !equal(tag, one); })), misfit,
                [&] { return choose_by_tag(tag, tags, run); });
}

}  // namespace tenon::lang
