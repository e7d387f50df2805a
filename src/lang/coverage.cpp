#include "lang/coverage.h"

#include "lang/printer.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using Example = std::vector<Pattern>;

const Pattern* anything() {
  static const Pattern kAny{Pattern::Kind::Any};
  return &kAny;
}

void require_one_type(const Pattern& first, const Pattern& other) {
  const bool agree =
      first.kind == other.kind &&
      (first.constructor != nullptr ? first.constructor->type == other.constructor->type
                                    : first.parts.size() == other.parts.size());
  if (!agree) refuse(other.at, "{} and {} are patterns of different types", first, other);
}

/// A constructor of the heads' type that is not among them, or else `_`.
Pattern missing_from(const Row& heads) {
  if (heads.empty()) return *anything();
  for (const Constructor& one : heads[0]->constructor->type->constructors) {
    if (std::ranges::find(heads, &one, &Pattern::constructor) != heads.end()) continue;
    return {Pattern::Kind::Constructor,
            {},
            one.name,
            Example(one.fields.size(), *anything()),
            -1,
            &one};
  }
  return *anything();
}

struct Search {
  /// Finds an example of values that `wanted` matches and no row does.
  std::optional<Example> find_witness(const std::vector<Row>& rows, const Row& wanted,
                                      int depth = 0) {
    constexpr int kMostSteps = 1'000'000;
    constexpr int kDeepest = 2000;
    if (rows.empty()) return map(wanted, [](const Pattern* pattern) { return *pattern; });
    if (std::ranges::all_of(rows[0], matches_anything)) return std::nullopt;
    if (++steps > kMostSteps || depth > kDeepest)
      refuse(at, "these patterns are too many to check");

    const Row heads = heads_in(concat(rows, {wanted}), 0);
    const bool is_complete =
        !heads.empty() && (heads[0]->constructor == nullptr ||
                           heads.size() == heads[0]->constructor->type->constructors.size());
    const Pattern missing = is_complete ? *anything() : missing_from(heads);
    const Row tried =
        !matches_anything(wanted[0]) ? Row{wanted[0]} : (is_complete ? heads : Row{&missing});
    for (const Pattern* head : tried) {
      std::vector<Row> specialized;
      for (const Row& row : rows) {
        if (auto one = specialize_row(row, 0, *head)) specialized.push_back(std::move(*one));
      }
      const auto found =
          find_witness(specialized, specialize_row(wanted, 0, *head).value(), depth + 1);
      if (!found) continue;
      Pattern witness = *head;
      witness.parts = take(*found, head->parts.size());
      return concat({witness}, drop(*found, head->parts.size()));
    }
    return std::nullopt;
  }

  Position at;
  int steps = 0;
};

}  // namespace

std::optional<Row> specialize_row(const Row& row, size_t column, const Pattern& head) {
  const Pattern& own = *row[column];
  Row parts(head.parts.size(), anything());
  if (!matches_anything(&own)) {
    if (own.kind != head.kind || own.constructor != head.constructor) return std::nullopt;
    parts = map(own.parts, [](const Pattern& part) { return &part; });
  }
  return concat(concat(take(row, column), parts), drop(row, column + 1));
}

Row heads_in(const std::vector<Row>& rows, size_t column) {
  Row heads;
  for (const Row& row : rows) {
    const Pattern* pattern = row[column];
    if (matches_anything(pattern)) continue;
    if (!heads.empty()) require_one_type(*heads[0], *pattern);
    if (std::ranges::find(heads, pattern->constructor, &Pattern::constructor) == heads.end())
      heads.push_back(pattern);
  }
  return heads;
}

void check_coverage(const std::vector<const Pattern*>& patterns, const Position& at) {
  Search search{at};
  std::vector<Row> rows;
  for (const Pattern* pattern : patterns) {
    if (!search.find_witness(rows, {pattern}))
      refuse(pattern->at, "this is never reached: the patterns before it cover its cases");
    rows.push_back({pattern});
  }
  if (const auto example = search.find_witness(rows, {anything()}))
    refuse(at, "the case {} is not covered", example->front());
}

}  // namespace tenon::lang
