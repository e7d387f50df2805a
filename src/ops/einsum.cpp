#include "ops/einsum.h"

#include <map>

#include "ops/broadcast.h"
#include "ops/checks.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon::ops {
namespace {

constexpr std::string_view kEllipsis = "...";
/// The estimate of a symbolic size, for choosing the order of contractions.
constexpr int64_t kEstimatedSize = 64;
/// The number of operands that are considered for the next contraction.
constexpr size_t kMostCandidates = 8;

/// A label for each axis: its letter's character code, or for the axes of an ellipsis -n to -1, so
/// that they align from the right.
using Labels = Integers;

struct Operand {
  Value value;
  Labels labels;
};

using Operands = std::vector<Operand>;

Labels parse_letters(std::string_view letters) {
  return map(letters, [](char letter) -> int64_t {
    if ((letter < 'a' || letter > 'z') && (letter < 'A' || letter > 'Z')) {
      model_error("a term of the equation may hold only letters and one ellipsis");
    }
    return letter;
  });
}

Labels parse_term(std::string_view term, int64_t ellipsis_rank) {
  const size_t dots = term.find(kEllipsis);
  if (dots == std::string_view::npos) return parse_letters(term);
  return concat(concat(parse_letters(term.substr(0, dots)), iota(-ellipsis_rank, 0)),
                parse_letters(term.substr(dots + kEllipsis.size())));
}

Operands parse_operands(const Builder& b, std::string_view terms, const Values& inputs) {
  if (std::ranges::count(terms, ',') + 1 != std::ssize(inputs)) {
    model_error("the equation needs a term for each of {} inputs", inputs.size());
  }
  Operands operands;
  for (const Value input : inputs) {
    const std::string_view term = terms.substr(0, terms.find(','));
    terms.remove_prefix(std::min(term.size() + 1, terms.size()));
    const Labels labels = parse_term(term, b.rank(input) - std::ssize(parse_term(term, 0)));
    if (std::ssize(labels) != b.rank(input)) {
      model_error("the term {} does not fit {}", quote(term), b.type(input));
    }
    operands.push_back({input, labels});
  }
  return operands;
}

Labels parse_result(std::optional<std::string_view> term, const Operands& operands) {
  std::map<int64_t, int> uses;
  for (const Operand& operand : operands) {
    for (const int64_t label : operand.labels) ++uses[label];
  }
  Labels result;
  for (const auto& [label, count] : uses) {
    if (label < 0 || (count == 1 && !term)) result.push_back(label);
  }
  if (!term) return result;
  result = parse_term(*term, std::ssize(result));
  for (const int64_t label : result) {
    if (uses.erase(label) == 0) model_error("the result's term {} does not fit", quote(*term));
  }
  return result;
}

class Contractor {
 public:
  Contractor(Builder& b, Operands operands, Labels result)
      : b_(b), operands_(std::move(operands)), result_(std::move(result)) {
    for (const Operand& operand : operands_) measure(operand);
  }

  Value run() && {
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Labels kept = needed({i});
      if (kept != operands_[i].labels) operands_[i] = contract({operands_[i]}, kept);
    }
    while (operands_.size() > 1) {
      const auto [left, right] = cheapest_pair();
      operands_[left] = contract({operands_[left], operands_[right]}, needed({left, right}));
      operands_.erase(operands_.begin() + static_cast<ptrdiff_t>(right));
    }
    return contract(operands_, result_).value;
  }

 private:
  void measure(const Operand& operand) {
    for (size_t axis = 0; axis < operand.labels.size(); ++axis) {
      const int64_t label = operand.labels[axis];
      const Expr own = b_.shape(operand.value)[axis];
      Expr& size = sizes_.emplace(label, own).first->second;
      const bool is_diagonal = std::ranges::count(operand.labels, label) > 1;
      if (is_diagonal) {
        const auto first = std::ranges::find(operand.labels, label) - operand.labels.begin();
        b_.require(equal(own, b_.shape(operand.value)[first]),
                   Message("shape {} has no such diagonal", b_.shape(operand.value)));
      }
      if (label < 0 || size == 1 || own == 1) {
        size = broadcast_shapes(b_, {size}, {own})[0];
      } else {
        b_.require(equal(size, own), Message("one letter stands for sizes {} and {}", size, own));
      }
    }
  }

  Shape shape_of(const Labels& labels) const {
    return map(labels, [&](int64_t label) { return b_.resolve(sizes_.at(label)); });
  }

  /// The labels of the `chosen` operands that also occur in the result or in another operand.
  Labels needed(const std::vector<size_t>& chosen) const {
    Labels elsewhere = result_;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!contains(chosen, i)) elsewhere = concat(std::move(elsewhere), operands_[i].labels);
    }
    Labels labels;
    for (const size_t i : chosen) {
      for (const int64_t label : operands_[i].labels) {
        if (contains(elsewhere, label) && !contains(labels, label)) labels.push_back(label);
      }
    }
    return labels;
  }

  /// The pair of operands whose contraction has the fewest elements.
  std::pair<size_t, size_t> cheapest_pair() const {
    std::pair<size_t, size_t> best{0, 1};
    double least = std::numeric_limits<double>::infinity();
    for (size_t right = 1; right < std::min(operands_.size(), kMostCandidates); ++right) {
      for (size_t left = 0; left < right; ++left) {
        double elements = 1;
        for (const Expr& size : shape_of(needed({left, right}))) {
          elements *= static_cast<double>(size.as_integer().value_or(kEstimatedSize));
        }
        if (elements < least) best = {left, right};
        least = std::min(least, elements);
      }
    }
    return best;
  }

  /// Multiplies one or two operands, and sums over the labels that are not `kept`.
  Operand contract(const Operands& factors, const Labels& kept) {
    Labels all = kept;
    for (const Operand& factor : factors) {
      for (const int64_t label : factor.labels) {
        if (!contains(all, label)) all.push_back(label);
      }
    }
    const auto term = [&](const Exprs& at, const Exprs& over) {
      const Exprs indices = concat(at, over);
      const Exprs elements = map(factors, [&](const Operand& factor) {
        const Exprs own = map(factor.labels, [&](int64_t label) {
          return indices[std::ranges::find(all, label) - all.begin()];
        });
        return b_.load(factor.value,
                       broadcast_indices(b_.shape(factor.value), shape_of(factor.labels), own));
      });
      return elements.size() == 1 ? elements[0] : elements[0] * elements[1];
    };
    return {b_.reduce(Reducer::Sum, shape_of(kept), shape_of(drop(all, kept.size())), term), kept};
  }

  Builder& b_;
  Operands operands_;
  Labels result_;
  std::map<int64_t, Expr> sizes_;
};

}  // namespace

Value Einsum::define(Builder& b, const Values& inputs) const {
  common_type(b, inputs, Domain::Number);
  std::string compact = equation;
  std::erase(compact, ' ');
  const std::string_view view = compact;
  const size_t arrow = view.find("->");
  const Operands operands = parse_operands(b, view.substr(0, arrow), inputs);
  const Labels result = parse_result(
      arrow == std::string_view::npos ? std::nullopt : std::optional(view.substr(arrow + 2)),
      operands);
  return Contractor(b, operands, result).run();
}

}  // namespace tenon::ops
