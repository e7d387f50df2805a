#include "lang/operators.h"

#include "ops/checks.h"
#include "ops/conv_transpose.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/gather.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/operands.h"
#include "ops/reduction.h"
#include "ops/scan.h"
#include "ops/scatter.h"
#include "ops/selection.h"
#include "ops/window.h"
#include "support/ranges.h"

namespace tenon::lang {
namespace {

using ops::BinaryFunction;
using ops::UnaryFunction;
using Names = std::vector<std::string_view>;

constexpr double kEpsilon = 1e-5;

struct Table {
  /// Adds an operator. `build` returns an item or a tensor. It takes the arguments, and perhaps
  /// then the first of them as a tensor.
  template <typename Build>
  void add(std::string_view name, Names parameters, size_t required, Build build) {
    rows.push_back({std::string(name), std::move(parameters), required, [build](Arguments& a) {
                      if constexpr (std::is_invocable_v<Build, Arguments&, Value>) {
                        return a.result(build(a, a.tensor(0)));
                      } else if constexpr (std::is_invocable_r_v<Value, Build, Arguments&>) {
                        return a.result(build(a));
                      } else {
                        return build(a);
                      }
                    }});
  }

  std::vector<Operator> rows;
};

/// Applies a unary operator. An untyped number gives another, computed in 64 bits.
Item apply_unary(Arguments& a, const ops::Unary& op) {
  const Item& x = a.item(0);
  if (!x.is(Item::Kind::Number)) return a.result(a.b(op, {a.tensor(0)}));
  const bool keeps_integers = op.function == UnaryFunction::Abs ||
                              op.function == UnaryFunction::Sign ||
                              op.function == UnaryFunction::Relu;
  const Value y = a.b(op, {a.scope.use(x, keeps_integers ? x.number.type() : DType::Float64)});
  return a.b.dtype(y) == DType::Bool ? a.result(y) : number_item(a.b.contents(y).value()[0]);
}

void add_elementwise(Table& table) {
  const auto add_unary = [&](const ops::Unary& op, std::string_view name) {
    table.add(name, {"x"}, 1, [op](Arguments& a) { return apply_unary(a, op); });
  };
  using enum UnaryFunction;
  for (const UnaryFunction function :
       {Abs,  Sign,     Reciprocal, Sqrt,     Floor,    Ceil,     Round, Exp,  Expm1,
        Log,  Log1p,    Erf,        Sin,      Cos,      Tan,      Asin,  Acos, Atan,
        Sinh, Cosh,     Tanh,       Asinh,    Acosh,    Atanh,    IsNan, Relu, Sigmoid,
        Gelu, GeluTanh, Mish,       Softplus, Softsign, HardSwish})
    add_unary({function}, ops::Unary{function}.name());
  add_unary({IsInf, 1, 1}, "is_inf");
  add_unary({Swish, 1}, "silu");
  add_unary({HardSigmoid, 1.0 / 6, 0.5}, "hard_sigmoid");
  for (int type = 0; type < static_cast<int>(DType::Index); ++type) {
    const auto to = static_cast<DType>(type);
    table.add(to_string(to), {"x"}, 1, [to](Arguments& a) {
      const Item& x = a.item(0);
      return x.is(Item::Kind::Number) ? a.b.scalar(cast(to, x.number))
                                      : a.b(ops::Cast{to}, {a.tensor(0)});
    });
  }
  table.add("leaky_relu", {"x", "slope"}, 1,
            [](Arguments& a) { return apply_unary(a, {LeakyRelu, a.real(1, 0.01)}); });
  table.add("elu", {"x", "alpha"}, 1,
            [](Arguments& a) { return apply_unary(a, {Elu, a.real(1, 1), 1}); });
  table.add("minimum", {"x", "y"}, 2,
            [](Arguments& a) { return a.b(ops::Binary{BinaryFunction::Min}, a.tensors({0, 1})); });
  table.add("maximum", {"x", "y"}, 2,
            [](Arguments& a) { return a.b(ops::Binary{BinaryFunction::Max}, a.tensors({0, 1})); });
  table.add("clip", {"x", "low", "high"}, 3, [](Arguments& a) {
    const Values x = a.tensors({0, 1, 2});
    return ops::apply(a.b, BinaryFunction::Min, ops::apply(a.b, BinaryFunction::Max, x[0], x[1]),
                      x[2]);
  });
  table.add("where", {"condition", "x", "y"}, 3, [](Arguments& a, Value condition) {
    return a.b(ops::Where{}, concat({condition}, a.tensors({1, 2})));
  });
}

Value unsqueeze(Builder& b, Value x, int64_t axis) {
  Shape shape = b.shape(x);
  shape.insert(shape.begin() + axis, 1);
  return b(ops::Reshape{shape}, {x});
}

Value squeeze(Builder& b, Value x, const Integers& axes) {
  Shape shape;
  for (int64_t axis = 0; axis < b.rank(x); ++axis) {
    const Expr size = b.shape(x)[axis];
    if (contains(axes, axis)) {
      b.require(equal(size, 1), Message("axis {} has size {}, not 1", axis, size));
    } else {
      shape.push_back(size);
    }
  }
  return b(ops::Reshape{shape}, {x});
}

void add_creation(Table& table) {
  table.add("shape", {"x"}, 1, [](Arguments& a) {
    return a.results(map(a.b.shape(a.tensor(0)),
                         [&](const Expr& size) { return a.b.scalar(cast(DType::Int64, size)); }));
  });
  table.add("zeros", {"shape"}, 1,
            [](Arguments& a) { return ops::zeros_of(a.b, DType::Float32, a.indices(0)); });
  table.add("full", {"shape", "value"}, 2, [](Arguments& a) {
    const Value value = a.tensor(1);
    ops::shape_of_rank(a.b, value, 0, "the value");
    return a.b.compute(a.indices(0), [&](const Exprs&) { return a.b.load(value, {}); });
  });
  table.add("arange", {"count"}, 1, [](Arguments& a) {
    return a.b.compute({max(a.index(0), 0)},
                       [](const Exprs& at) { return cast(DType::Int64, at[0]); });
  });
  table.add("one_hot", {"indices", "depth"}, 2, [](Arguments& a, Value x) {
    ops::common_type(a.b, {x}, ops::Domain::Integer);
    return a.b(ops::OneHot{a.b.rank(x), a.index(1)},
               {a.b(ops::Cast{DType::Int64}, {x}), a.b.elements(DType::Float32, {2}, {0, 1})});
  });
}

Item split(Arguments& a) {
  constexpr int64_t kMostParts = 4096;
  const Value x = a.tensor(0);
  const int64_t parts = a.integer(1);
  const int64_t axis = a.axis(2, a.b.rank(x), -1);
  if (parts < 1 || parts > kMostParts)
    model_error("there can be 1 to {} parts, not {}", kMostParts, parts);
  const Expr length = a.b.shape(x)[axis];
  a.b.require(equal(floor_mod(length, parts), 0),
              Message("{} does not divide into {} parts", length, parts));
  const Expr size = floor_div(length, parts);
  return a.results(map(iota(0, parts), [&](int64_t part) {
    return ops::slice_axis(a.b, x, axis, part * size, size);
  }));
}

Value pad(Arguments& a, Value x) {
  const Exprs before = a.indices(1, a.b.rank(x));
  const Exprs after = a.indices(2, a.b.rank(x));
  if (before.size() != after.size()) model_error("'before' and 'after' differ in length");
  const auto mode = static_cast<ops::PadMode>(a.choice(3, {"constant", "edge", "reflect", "wrap"}));
  const Value value = a.has(4) ? a.tensors({0, 4})[1] : ops::number(a.b, x, 0);
  ops::shape_of_rank(a.b, value, 0, "the value");
  return a.b(ops::Pad{before, after, mode}, {x, value});
}

void add_movement(Table& table) {
  table.add("reshape", {"x", "shape"}, 2, [](Arguments& a, Value x) {
    return a.b(ops::Reshape{ops::complete_shape(a.b, x, a.indices(1))}, {x});
  });
  table.add("transpose", {"x", "order"}, 1, [](Arguments& a, Value x) {
    Integers reversed = iota(0, a.b.rank(x));
    std::ranges::reverse(reversed);
    return a.b(ops::Transpose{ops::normalize_axes(a.integers(1, 1, reversed), a.b.rank(x))}, {x});
  });
  table.add("expand", {"x", "shape"}, 2,
            [](Arguments& a, Value x) { return a.b(ops::Expand{a.indices(1)}, {x}); });
  table.add("unsqueeze", {"x", "axis"}, 2,
            [](Arguments& a, Value x) { return unsqueeze(a.b, x, a.axis(1, a.b.rank(x) + 1)); });
  table.add("squeeze", {"x", "axis"}, 2,
            [](Arguments& a, Value x) { return squeeze(a.b, x, {a.axis(1, a.b.rank(x))}); });
  table.add("concat", {"tensors", "axis"}, 1, [](Arguments& a) {
    const Values parts = a.tensor_tuple(0);
    return a.b(ops::Concat{a.axis(1, a.b.rank(parts[0]))}, parts);
  });
  table.add("stack", {"tensors", "axis"}, 1, [](Arguments& a) {
    const Values parts = a.tensor_tuple(0);
    const int64_t axis = a.axis(1, a.b.rank(parts[0]) + 1);
    return a.b(ops::Concat{axis}, map(parts, [&](Value part) {
                 ops::expect_shape(a.b, part, a.b.shape(parts[0]), "a part");
                 return unsqueeze(a.b, part, axis);
               }));
  });
  table.add("split", {"x", "parts", "axis"}, 2, split);
  table.add("tile", {"x", "repeats"}, 2,
            [](Arguments& a, Value x) { return a.b(ops::Tile{a.indices(1, a.b.rank(x))}, {x}); });
  table.add("pad", {"x", "before", "after", "mode", "value"}, 3, pad);
  table.add("tril", {"x", "offset"}, 1,
            [](Arguments& a, Value x) { return a.b(ops::Triangle{false, a.index(1)}, {x}); });
  table.add("triu", {"x", "offset"}, 1,
            [](Arguments& a, Value x) { return a.b(ops::Triangle{true, a.index(1)}, {x}); });
}

Integers sorted_axes(Arguments& a, Value x, const Integers& fallback) {
  Integers axes = ops::normalize_axes(a.integers(1, 1, fallback), a.b.rank(x));
  std::ranges::sort(axes);
  return axes;
}

void add_reduction(Table& table, std::string_view name, std::optional<Reducer> reducer) {
  table.add(name, {"x", "axes", "keep"}, 1, [reducer](Arguments& a, Value x) {
    const Integers axes = sorted_axes(a, x, iota(0, a.b.rank(x)));
    const Value kept = reducer ? a.b(ops::Reduce{*reducer, axes}, {x}) : a.b(ops::Mean{axes}, {x});
    return a.flag(2) ? kept : squeeze(a.b, kept, axes);
  });
}

void add_position_of_extreme(Table& table, std::string_view name, Reducer reducer) {
  table.add(name, {"x", "axis", "keep"}, 1, [reducer](Arguments& a, Value x) {
    const int64_t axis = a.axis(1, a.b.rank(x), -1);
    const Value kept = a.b(ops::ArgReduce{reducer, axis}, {x});
    return a.flag(2) ? kept : squeeze(a.b, kept, {axis});
  });
}

void add_reductions(Table& table) {
  add_reduction(table, "sum", Reducer::Sum);
  add_reduction(table, "prod", Reducer::Product);
  add_reduction(table, "min", Reducer::Min);
  add_reduction(table, "max", Reducer::Max);
  add_reduction(table, "mean", std::nullopt);
  add_position_of_extreme(table, "argmin", Reducer::Min);
  add_position_of_extreme(table, "argmax", Reducer::Max);
  table.add("cumsum", {"x", "axis"}, 1, [](Arguments& a, Value x) {
    return ops::cumulative_sum(a.b, x, a.axis(1, a.b.rank(x), -1));
  });
  table.add("top_k", {"x", "count", "axis", "largest"}, 2, [](Arguments& a) {
    const Value x = a.tensor(0);
    return a.results(
        a.b.apply(ops::TopK{a.axis(2, a.b.rank(x), -1), a.index(1), a.flag(3, true)}, {x}));
  });
  table.add("nonzero", {"x"}, 1, [](Arguments& a, Value x) { return ops::nonzero(a.b, x); });
  table.add("softmax", {"x", "axis"}, 1, [](Arguments& a, Value x) {
    return a.b(ops::Softmax{{a.axis(1, a.b.rank(x), -1)}}, {x});
  });
  table.add("log_softmax", {"x", "axis"}, 1, [](Arguments& a, Value x) {
    return a.b(ops::Softmax{{a.axis(1, a.b.rank(x), -1)}, true}, {x});
  });
  table.add("layer_norm", {"x", "axes", "epsilon"}, 1, [](Arguments& a, Value x) {
    return a.b(ops::LayerNorm{sorted_axes(a, x, {-1}), a.real(2, kEpsilon)}, {x});
  });
  table.add("group_norm", {"x", "groups", "epsilon"}, 2, [](Arguments& a, Value x) {
    return a.b(ops::GroupNorm{a.integer(1), a.real(2, kEpsilon)}, {x});
  });
  table.add("batch_norm", {"x", "scale", "bias", "mean", "variance", "epsilon"}, 5,
            [](Arguments& a) {
              return a.b(ops::BatchNorm{a.real(5, kEpsilon)}, a.tensors({0, 1, 2, 3, 4}));
            });
}

/// Reads an argument that has a number for each spatial axis of `x`.
Integers spatial(Arguments& a, Value x, size_t position, int64_t fallback) {
  ops::require_rank_at_least(a.b, x, 3);
  const size_t count = a.b.rank(x) - 2;
  Integers values = a.integers(position, count, Integers(count, fallback));
  if (values.size() != count)
    model_error("the window has {}, not {}", counted(count, "dimension"), values.size());
  if (std::ranges::min(values) < fallback)
    model_error("a window's sizes and steps are at least 1, and its padding at least 0");
  return values;
}

ops::Window window_of(Arguments& a, Value x) {
  const Exprs padding = to_exprs(spatial(a, x, 4, 0));
  return {spatial(a, x, 3, 1), spatial(a, x, 5, 1), padding, padding};
}

Value conv_transpose(Arguments& a, Value x) {
  const ops::Window window = window_of(a, x);
  const Value filters = a.tensor(1);
  const Shape taps = drop(ops::shape_of_rank(a.b, filters, a.b.rank(x), "the filters"), 2);
  Shape size = drop(a.b.shape(x), 2);
  for (size_t i = 0; i < size.size(); ++i)
    size[i] = (size[i] - 1) * window.strides[i] + (taps[i] - 1) * window.dilations[i] + 1 -
              2 * window.before[i];
  const Value y = a.b(
      ops::ConvTranspose{window.strides, window.dilations, window.before, size, a.integer(6, 1)},
      {x, filters});
  return a.has(2) ? ops::add_bias(a.b, y, a.tensor(2)) : y;
}

void add_pool(Table& table, std::string_view name, ops::PoolKind kind) {
  table.add(name, {"x", "size", "strides", "padding"}, 2, [kind](Arguments& a, Value x) {
    const Integers size = spatial(a, x, 1, 1);
    const Exprs padding = to_exprs(spatial(a, x, 3, 0));
    return a.b(ops::Pool{kind,
                         size,
                         {a.has(2) ? spatial(a, x, 2, 1) : size, Integers(size.size(), 1), padding,
                          padding}},
               {x});
  });
}

void add_windows(Table& table) {
  const Names parameters = {"x", "filters", "bias", "strides", "padding", "dilations", "groups"};
  table.add("conv", parameters, 2, [](Arguments& a, Value x) {
    return a.b(ops::Conv{window_of(a, x), a.integer(6, 1)},
               concat({x}, a.has(2) ? a.tensors({1, 2}) : a.tensors({1})));
  });
  table.add("conv_transpose", parameters, 2, conv_transpose);
  add_pool(table, "max_pool", ops::PoolKind::Max);
  add_pool(table, "average_pool", ops::PoolKind::PaddedAverage);
}

void add_others(Table& table) {
  table.add("gather", {"x", "indices", "axis"}, 2, [](Arguments& a, Value x) {
    return a.b(ops::Gather{a.axis(2, a.b.rank(x))}, {x, a.tensor(1)});
  });
  table.add("gather_elements", {"x", "indices", "axis"}, 2, [](Arguments& a, Value x) {
    return a.b(ops::GatherElements{a.axis(2, a.b.rank(x))}, {x, a.tensor(1)});
  });
  table.add("scatter", {"x", "indices", "updates", "axis", "reduction"}, 3,
            [](Arguments& a, Value x) {
              const auto reduction =
                  static_cast<ops::ScatterReduction>(a.choice(4, ops::scatter_reduction_names()));
              return a.b(ops::ScatterElements{a.axis(3, a.b.rank(x)), reduction},
                         {x, a.tensor(1), a.tensor(2)});
            });
  table.add("einsum", {"equation", "tensors"}, 2,
            [](Arguments& a) { return a.b(ops::Einsum{a.words(0)}, a.tensor_tuple(1)); });
  table.add("fail", {"message"}, 1, [](Arguments& a) -> Item { a.scope.fail(a.words(0)); });
}

}  // namespace

const std::vector<Operator>& operators() {
  static const Table all = [] {
    Table table;
    for (const auto add_family :
         {add_elementwise, add_creation, add_movement, add_reductions, add_windows, add_others})
      add_family(table);
    return table;
  }();
  return all.rows;
}

Item apply(Scope& scope, const Operator& op, const Items& arguments,
           const std::vector<std::string>& labels) {
  return in_context(op.name, [&] {
    std::vector<std::optional<Item>> placed(op.parameters.size());
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool is_named = i < labels.size() && !labels[i].empty();
      const size_t position =
          is_named ? std::ranges::find(op.parameters, labels[i]) - op.parameters.begin() : i;
      if (position >= placed.size())
        model_error("its parameters are {}", join(op.parameters, ", "));
      if (placed[position]) model_error("{} is given twice", quote(op.parameters[position]));
      placed[position] = arguments[i];
    }
    for (size_t i = 0; i < op.required; ++i) {
      if (!placed[i]) model_error("{} is missing", quote(op.parameters[i]));
    }
    Arguments given(scope, op, std::move(placed));
    return op.build(given);
  });
}

}  // namespace tenon::lang
