#include "gradient/inverse_index_map.h"

#include "expr/arithmetic.h"
#include "expr/estimate.h"
#include "support/ranges.h"

namespace tenon::gradient {
namespace {

class Solver {
 public:
  explicit Solver(const Exprs& axes)
      : points_(product(extents_of(axes))), result_{{}, axes, boolean(true)} {}

  std::optional<InverseIndexMap> run(const Exprs& indices, const Exprs& element) && {
    for (size_t i = 0; i < indices.size(); ++i) {
      if (!solve(substitute(indices[i], result_.solved), element[i])) return std::nullopt;
    }
    return std::move(result_);
  }

 private:
  bool solve(const Expr& index, const Expr& target) {
    if (index.has_loads()) return false;
    const Exprs unknowns =
        filter(result_.free, [&](const Expr& one) { return depends_on(index, one); });
    if (unknowns.empty()) {
      result_.exists = result_.exists & equal(index, target);
      return true;
    }
    Substitution strides;
    for (const Expr& one : unknowns) {
      const auto stride = stride_along(index, one);
      if (!stride || depends_on_any(*stride, unknowns) || !is_never_zero(*stride)) return false;
      strides[one] = *stride;
    }

    // If the other axes' terms stay below one axis's stride, division separates that axis, as it
    // does a digit of a mixed-radix number.
    const Expr origin = substitute(index, unknowns, Exprs(unknowns.size(), 0));
    for (const Expr& one : unknowns) {
      const Expr& stride = strides.at(one);
      const Expr within = index - origin - stride * one;
      if (stride.bounds().low < 0 || (within != 0 && !in_range(within, stride).is_true())) continue;
      bind(one, floor_div(target - origin, stride));
      return solve(within, floor_mod(target - origin, stride));
    }

    // The terms overlap, as in a sliding window. The longest axis is solved for, and the rest stay
    // free.
    const Expr longest =
        std::ranges::max(unknowns, {}, [](const Expr& one) { return estimate_size(one.extent()); });
    const Expr& stride = strides.at(longest);
    const int sign = stride.bounds().low < 0 ? -1 : 1;
    const Expr distance = (target - index + stride * longest) * sign;
    result_.exists = result_.exists & equal(floor_mod(distance, stride * sign), 0);
    bind(longest, floor_div(distance, stride * sign));
    return true;
  }

  /// A stride that is a product of the formula's extents is zero only if there are no points. But a
  /// broadcast that is decided at run time has a factor of 0 or 1.
  bool is_never_zero(const Expr& stride) const {
    const auto is_switch = [](const Expr& part) {
      return part.bounds().low == 0 && part.bounds().high == 1 && part.type() == DType::Index;
    };
    return stride.is_constant() || (floor_mod(points_, stride) == 0 &&
                                    std::ranges::none_of(subexpressions({stride}), is_switch));
  }

  void bind(const Expr& one, const Expr& value) {
    for (auto& [earlier, known] : result_.solved) known = substitute(known, {{one, value}});
    result_.exists = substitute(result_.exists, {{one, value}}) & in_range(value, one.extent());
    result_.solved.emplace(one, value);
    std::erase(result_.free, one);
  }

  Expr points_;
  InverseIndexMap result_;
};

}  // namespace

std::optional<InverseIndexMap> invert_indices(const Exprs& axes, const Exprs& indices,
                                              const Exprs& element, const Shape& shape) {
  if (auto by_axis = Solver(axes).run(indices, element)) return by_axis;
  // A reshape's indices are linear only when they are flattened.
  return Solver(axes).run({flatten(indices, shape)}, {flatten(element, shape)});
}

}  // namespace tenon::gradient
