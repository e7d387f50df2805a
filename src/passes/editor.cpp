#include "passes/editor.h"

#include "expr/arithmetic.h"
#include "expr/walk.h"
#include "interpreter/evaluate.h"
#include "support/ranges.h"

namespace tenon {

Editor::Editor(Graph graph, ConstantCache& constant_cache)
    : graph_(std::move(graph)),
      constant_cache_(constant_cache),
      producers_(graph_.types.size()),
      is_fixed_(graph_.types.size()) {}

Graph Editor::run(Graph graph, ConstantCache& constant_cache, const Rule& rule) {
  Editor editor(std::move(graph), constant_cache);
  for (Node& node : std::exchange(editor.graph_.nodes, {})) {
    editor.origin_ = node.origin;
    const auto* formula = node.as<Formula>();
    if (formula != nullptr) editor.result_ = node.outputs[0];
    if (auto replacement = formula != nullptr ? rule(editor, *formula) : std::nullopt) {
      node.inputs = replacement->sources();
      node.action = std::move(*replacement);
    }
    editor.append(std::move(node));
  }
  std::ranges::move(editor.nodes_, std::back_inserter(editor.graph_.nodes));
  return std::move(editor.graph_);
}

void Editor::append(Node node) {
  producers_.resize(graph_.types.size());
  is_fixed_.resize(graph_.types.size());
  const Node& kept = nodes_.emplace_back(std::move(node));
  const auto* formula = kept.as<Formula>();
  for (const Value output : kept.outputs) {
    producers_[output.id] = &kept;
    is_fixed_[output.id] =
        kept.as<Tensor>() != nullptr || (formula != nullptr && is_fixed(*formula));
  }
}

const Formula* Editor::producer(const Expr& access) const {
  const Node* node = producers_[access.source()];
  return node != nullptr ? node->as<Formula>() : nullptr;
}

bool Editor::is_fixed(const Expr& expr) const {
  return std::ranges::all_of(loads_in(expr),
                             [&](const Expr& access) { return is_fixed_[access.source()]; });
}

bool Editor::is_fixed(const Formula& formula) const {
  return is_fixed(formula.body) && formula.symbols().empty();
}

Expr Editor::add(const Formula& formula) {
  Formula fresh{make_axes("i", extents_of(formula.axes)),
                {},
                make_axes("r", extents_of(formula.reduce_axes)),
                formula.reducer};
  fresh.body = substitute(formula.body, concat(formula.axes, formula.reduce_axes),
                          concat(fresh.axes, fresh.reduce_axes));
  const Value value = graph_.add_value(fresh.type());
  append({fresh, fresh.sources(), {value}, origin_});
  return load(fresh.body.type(), value.id, formula.axes);
}

Expr Editor::add_in_place_of(const Expr& access, const Formula& formula) {
  Expr result = add(formula);
  const Node& old = *producers_[access.source()];
  nodes_.back().origin = old.origin;
  nodes_.back().inlined = old.inlined;
  return result;
}

Expr Editor::add(const Tensor& tensor, const Exprs& indices) {
  const Value value = graph_.add_value({tensor.dtype(), to_exprs(tensor.shape())});
  append({tensor, {}, {value}, origin_});
  return load(tensor.dtype(), value.id, indices);
}

Value Editor::add(const Primitive& primitive, const Values& inputs) {
  const Value value = graph_.add_value(primitive.result);
  append({primitive, inputs, {value}, origin_});
  return value;
}

Expr Editor::hoist(const Exprs& axes, const Expr& expr) {
  return expr.is_constant() || expr.is(Kind::Load) ? expr : add({axes_of(expr, axes), expr});
}

const Tensor& Editor::constant(int id) {
  if (const auto* tensor = producers_[id]->as<Tensor>()) return *tensor;
  if (!evaluated_.contains(id)) evaluated_.emplace(id, evaluate(*producers_[id]->as<Formula>()));
  return evaluated_.at(id);
}

Tensor Editor::evaluate(const Formula& formula) {
  return derive("", formula, [](const Tensor& same) { return std::vector{same}; })[0];
}

std::vector<Tensor> Editor::derive(std::string_view name, const Formula& formula,
                                   const Derive& derive) {
  const TensorLookup lookup = [&](int id) -> const Tensor& { return constant(id); };
  // The sources are evaluated first, so that the evaluation's threads only read them.
  auto sources = map(formula.sources(), [&](Value source) { return constant(source.id); });
  const auto [entry, is_new] =
      constant_cache_.known.try_emplace(text("{} {}", name, identity_of(formula, lookup)));
  if (is_new) entry->second = {std::move(sources), derive(tenon::evaluate(formula, lookup))};
  return entry->second.results;
}

Expr Editor::uniform(const Exprs& axes, const Expr& expr) {
  const Formula formula{axes_of(expr, axes), expr};
  if (expr.is_constant() || !is_fixed(formula)) return expr;
  const Tensor tensor = evaluate(formula);
  const auto bytes = tensor.bytes();
  const bool repeats = !bytes.empty() && std::equal(bytes.begin() + byte_size(expr.type()),
                                                    bytes.end(), bytes.begin());
  return repeats ? element_of(tensor, 0) : expr;
}

std::span<const float> floats_of(const Tensor& tensor) {
  return {reinterpret_cast<const float*>(tensor.bytes().data()),
          static_cast<size_t>(tensor.size())};
}

Exprs axes_of(const Expr& expr, const Exprs& axes) {
  return filter(axes, [&](const Expr& one) { return depends_on(expr, one); });
}

std::optional<DataAndWeights> split_weights(const Editor& editor, const Formula& formula) {
  const auto term = formula.contraction();
  if (!term || term->multiplication != Multiplication::Arithmetic || !term->lhs.is_plain() ||
      !term->rhs.is_plain())
    return std::nullopt;
  Expr data = term->lhs.view;
  Expr weights = term->rhs.view;
  if (editor.is_fixed(data) && !editor.is_fixed(weights)) std::swap(data, weights);
  const auto is_column = [&](const Expr& one) { return !depends_on(data, one); };
  return DataAndWeights{data, weights,
                        std::ranges::any_of(axes_of(weights, formula.axes), is_column)};
}

}  // namespace tenon
