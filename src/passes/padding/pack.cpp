// Packs the tokens of a padded batch, so that padding costs nothing.
//
// A formula is token-wise if, at one sequence and position, it reads other token-wise tensors only
// there, or is attention that hides the masked keys. Each such formula gets a twin over the tokens
// alone, and itself becomes a copy of that twin with zeros for padding. Most copies are then dead.
// Any other formula that reads one must be blind to those zeros, or the model is refused.

#include <set>
#include <unordered_set>

#include "graph/rewrite.h"
#include "ops/indices.h"
#include "ops/scan.h"
#include "ops/selection.h"
#include "passes/padding/tokens.h"
#include "passes/passes.h"
#include "support/error.h"
#include "support/ranges.h"

namespace tenon {
namespace padding {
namespace {

/// What a tensor depends on, in rising order.
enum class Content : uint8_t {
  Fixed,
  /// The mask, or inputs that have no positions.
  Side,
  /// Integers with a position, such as token ids. They are cheap, so they are computed in full.
  Ids,
  /// Floats that come from the ids or from embeddings, and whatever comes from those.
  Activations,
};

/// A model may give each input sizes of its own. Unless one has the mask's, the first that could be
/// ids or embeddings must have them.
void require_like_mask(Rewriter& rewriter, Value mask) {
  Builder& b = rewriter.builder();
  const Shape wanted = b.shape(mask);
  const auto fits = [&](const Port& input) {
    const Value value = rewriter[input.value];
    const Shape shape = b.shape(value);
    if (value == mask || shape.size() != (is_real(b.dtype(value)) ? 3U : 2U)) return boolean(false);
    return equal(shape[0], wanted[0]) & equal(shape[1], wanted[1]);
  };
  const std::vector<Port>& inputs = rewriter.old_uses().graph().inputs;
  if (std::ranges::any_of(map(inputs, fits), &Expr::is_true)) return;
  for (const Port& input : inputs) {
    if (fits(input).is_false()) continue;
    b.require(fits(input), Message("its shape {} does not fit {}, which has {}", wanted,
                                   quote(input.name), b.shape(rewriter[input.value])));
    return;
  }
}

/// Adds the tables, as the graph's first outputs.
void add_tables(Builder& b, Value mask) {
  const Shape shape = b.shape(mask);
  b.require_everywhere(
      shape,
      [&](const Exprs& at) {
        const Expr element = b.load(mask, at);
        return equal(element, cast(element.type(), cast(DType::Bool, element)));
      },
      Message("its elements must be 0 or 1"));
  const Value flags = ops::to_vector(
      b, b.compute(shape, [&](const Exprs& at) { return cast(DType::Bool, b.load(mask, at)); }));
  const Value places = ops::true_positions(b, flags);
  for (const size_t axis : {0, 1}) {
    b.output("", b.compute(b.shape(places), [&](const Exprs& at) {
      return cast(DType::Int64, unflatten(cast(DType::Index, b.load(places, at)), shape)[axis]);
    }));
  }
  b.output("", ops::running_count(b, flags));
}

/// Whether each use of `access` in `expr` is multiplied by zero.
bool is_blind_to(const Expr& expr, const Expr& access) {
  std::unordered_set<Expr> seeing{access};
  for (const Expr& part : subexpressions({expr})) {
    const auto is_zero = [](const Expr& factor) { return factor.as_real() == 0; };
    const auto sees = [&](const Expr& operand) { return seeing.contains(operand); };
    if (std::ranges::any_of(part.operands(), sees) &&
        !(part.is(Kind::Mul) && std::ranges::any_of(part.operands(), is_zero)))
      seeing.insert(part);
  }
  return !seeing.contains(expr);
}

class Packer {
 public:
  Packer(const Graph& graph, const TokenTables& tables)
      : tables_(tables),
        mask_shape_(graph.type(tables.mask).shape),
        count_(graph.type(tables.sequences).shape[0]),
        contents_(graph.types.size()) {
    for (const Port& input : graph.inputs) {
      const TensorType& type = graph.type(input.value);
      Content& content = contents_[input.value.id] = Content::Side;
      if (input.value == tables.mask || type.shape.size() < 2 || take(type.shape, 2) != mask_shape_)
        continue;
      content = is_real(type.dtype) ? Content::Activations : Content::Ids;
      if (content == Content::Activations) embeddings_.emplace_back(input.value, type);
    }
    for (const Node& node : graph.nodes) {
      Content most = Content::Fixed;
      for (const Value input : node.inputs) most = std::max(most, contents_[input.id]);
      for (const Value output : node.outputs) {
        const bool embeds = most == Content::Ids && is_real(graph.type(output).dtype);
        contents_[output.id] = embeds ? Content::Activations : most;
      }
    }
  }

  std::optional<Formula> rewrite(Editor& editor, const Formula& formula) {
    const int id = editor.result().id;
    if (contents_[id] != Content::Activations) return std::nullopt;
    if (!tokens_) start(editor);
    for (const TokenLayout& layout : tokens_->layouts_for(extents_of(formula.axes))) {
      if (pack(formula, layout, id)) return unpacked(formula, tokens_->packed.at(id));
    }
    const auto is_harmless = [&](const Expr& access) {
      return cannot_see_padding(formula, access);
    };
    if (std::ranges::all_of(loads_in(formula.body), is_harmless)) proven_.insert(id);
    return std::nullopt;
  }

  /// Adds the run-time checks, and refuses the graph if padding can reach a result.
  Graph finish(Graph graph, const std::string& mask) const {
    for (const Value flag : flags_) {
      const Message message("the model reads a position at which {} is 0", quote(mask));
      graph.nodes.push_back({Assertion{message}, {flag}, {}, Origin::named("input", mask)});
    }
    if (!tokens_)
      unsupported("no input has the sequences and positions of the mask {}", quote(mask));
    graph = remove_dead_code(std::move(graph));
    for (const Node& node : graph.nodes) {
      const int id = node.outputs.empty() ? -1 : node.outputs[0].id;
      if (id >= std::ssize(contents_) || proven_.contains(id)) continue;
      const bool embeds = id >= 0 && contents_[id] == Content::Activations;
      const auto has_padding = [&](Value input) {
        return tokens_->packed.contains(input.id) ||
               (embeds && content_of(input.id) == Content::Ids);
      };
      if (tokens_->packed.contains(id) || std::ranges::none_of(node.inputs, has_padding)) continue;
      throw Error(ErrorKind::Unsupported,
                  "it may let positions at which {} is 0 reach the others, so padding cannot be "
                  "skipped",
                  quote(mask))
          .within(node.origin);
    }
    return graph;
  }

 private:
  /// A tensor that this pass has added counts as fixed.
  Content content_of(int id) const {
    return id < std::ssize(contents_) ? contents_[id] : Content::Fixed;
  }

  /// The layout of an input that has the mask's shape, and maybe more axes.
  TokenLayout leading_layout(const Shape& shape) const {
    return {concat({tokens_->sequence, tokens_->position}, Exprs(shape.size() - 2, 0)),
            concat({1, 1}, drop(shape, 2))};
  }

  void start(Editor& editor) {
    tokens_.emplace(editor, tables_, mask_shape_, count_);
    for (const auto& [value, type] : embeddings_) {
      const Expr token = axis("token", count_);
      const Exprs rest = make_axes("i", drop(type.shape, 2));
      const Exprs at = concat({tokens_->sequence, tokens_->position}, positions_of(rest));
      const Expr element = tokens_->at_token(load(type.dtype, value.id, at), token);
      tokens_->packed[value.id] = {
          leading_layout(type.shape),
          editor.add({concat({token}, moving_axes(rest)), element}).source()};
    }
  }

  /// Adds the formula's twin, if it is token-wise in `layout`.
  bool pack(const Formula& formula, const TokenLayout& layout, int id) {
    const Expr token = axis("token", count_);
    const Exprs all_rest = make_axes("i", layout.rest);
    const Exprs rest = moving_axes(all_rest);
    Substitution at;
    for (size_t d = 0; d < formula.axes.size(); ++d)
      at[formula.axes[d]] = layout.parts[d] + positions_of(all_rest)[d];
    const Expr body = substitute(formula.body, at);
    Expr twin;
    if (reads_its_own_token(body)) {
      Formula packed{concat({token}, rest), {}, formula.reduce_axes, formula.reducer};
      const Expr own = tokens_->at_token(open_contraction(body), token);
      if (!own.defined()) return false;
      packed.set_body(own);
      twin = tokens_->editor.add(packed);
    } else {
      twin = attend_to_tokens(*tokens_, formula, at, token, rest,
                              [&](int source) { return content_of(source) != Content::Fixed; });
    }
    if (!twin.defined()) return false;
    const Expr masked = where_masked(body, tokens_->sequence, tokens_->position);
    const auto is_zero = [](const Expr& x) { return x.as_real() == 0; };
    tokens_->packed[id] = {
        layout, twin.source(),
        !formula.is_reduction() &&
            (is_zero(masked) ||
             (masked.is(Kind::Mul) && std::ranges::any_of(masked.operands(), is_zero)))};
    return true;
  }

  /// Whether all the activations that `body` reads are packed, and it reads some or the token's id.
  bool reads_its_own_token(const Expr& body) const {
    bool is_anchored = false;
    for (const Expr& access : loads_in(body)) {
      const Content content = content_of(access.source());
      if (content == Content::Activations && !tokens_->packed.contains(access.source()))
        return false;
      if (content < Content::Ids) continue;
      if (content == Content::Ids) {
        const Shape shape = tokens_->editor.type(access).shape;
        const bool is_flat = !shape.empty() && shape[0] == product(mask_shape_);
        const bool is_leading = shape.size() > 1 && take(shape, 2) == mask_shape_;
        if (!is_flat && !is_leading) return false;
        const TokenLayout layout =
            is_leading ? leading_layout(shape) : tokens_->layouts_for(shape)[0];
        if (!tokens_->rest_of(access, layout)) return false;
        // In a square batch, only an input's axes are known to be in order.
        if (mask_shape_[0] == mask_shape_[1] && tokens_->editor.producer(access) != nullptr)
          continue;
      }
      is_anchored = true;
    }
    return is_anchored;
  }

  Formula unpacked(const Formula& formula, const Packed& packed) const {
    const DType type = formula.body.type();
    const auto [sequence, position, rest] =
        tokens_->place_of(load(type, 0, positions_of(formula.axes)), packed.layout);
    const Expr token = tokens_->tokens_before(sequence, position);
    return {formula.axes,
            guarded(tokens_->is_token(sequence, position),
                    load(type, packed.source, concat({token}, rest)), integer(type, 0))};
  }

  /// `body` where the mask is 0 at one place, with what comes from the mask written out.
  Expr where_masked(const Expr& body, const Expr& sequence, const Expr& position) const {
    constexpr int kMostSteps = 8;
    Expr own = open_contraction(body);
    for (int step = 0; step < kMostSteps; ++step) {
      own = rewrite_loads(own, [&](const Expr& access) {
        const Formula* producer = tokens_->editor.producer(access);
        if (producer == nullptr || producer->is_reduction() ||
            content_of(access.source()) != Content::Side)
          return access;
        return substitute(producer->body, producer->axes, access.operands());
      });
    }
    return tokens_->with_mask(own, sequence, position, 0);
  }

  /// For a formula that is not token-wise, such as a pooling. If it picks one position of each
  /// sequence, each run checks that a token is there.
  bool cannot_see_padding(const Formula& formula, const Expr& access) {
    const auto found = tokens_->packed.find(access.source());
    if (found == tokens_->packed.end()) return content_of(access.source()) != Content::Ids;
    const auto [sequence, position, rest] = tokens_->place_of(access, found->second.layout);
    if (found->second.is_masked ||
        is_blind_to(where_masked(formula.body, sequence, position), access))
      return true;
    const Exprs axes = concat(formula.axes, formula.reduce_axes);
    const Exprs of_sequence = axes_of(sequence, axes);
    if (axes_of(position, axes).size() > of_sequence.size() ||
        (depends_on_any(position, axes) && !position.has_loads()))
      return false;
    const Expr exists = in_range(sequence, mask_shape_[0]) & in_range(position, mask_shape_[1]);
    const Expr holds = guarded(exists, tokens_->is_token(sequence, position), boolean(true));
    flags_.push_back(
        {tokens_->editor.add({{}, holds, axes_of(holds, axes), Reducer::Min}).source()});
    return true;
  }

  TokenTables tables_;
  Shape mask_shape_;
  Expr count_;
  /// By the id of a value that the graph had.
  std::vector<Content> contents_;
  std::vector<std::pair<Value, TensorType>> embeddings_;
  std::optional<Tokens> tokens_;
  /// The formulas that are not token-wise, but that padding cannot change.
  std::set<int> proven_;
  Values flags_;
};

}  // namespace
}  // namespace padding

Graph pack_tokens(Graph graph, const std::string& mask, ConstantCache& constant_cache) {
  const auto port = std::ranges::find(graph.inputs, mask, &Port::name);
  const size_t number = port - graph.inputs.begin();
  if (port->part != Part::Tensor || port->type.shape.size() != 2 || port->type.shape[1] == 1)
    unsupported("the mask {} must be [batch, length], not {}", quote(mask), port->type);
  const auto add_tables_first = [&](Rewriter& rewriter, const Node& node) {
    if (&node != graph.nodes.data()) return std::optional<Values>();
    rewriter.builder().set_origin(Origin::named("input", mask));
    padding::require_like_mask(rewriter, rewriter[port->value]);
    padding::add_tables(rewriter.builder(), rewriter[port->value]);
    return std::optional<Values>();
  };
  graph = inline_formulas(expand_operators(Rewriter::run(graph, add_tables_first)));
  graph = remove_dead_code(std::move(graph));
  const Values tables = map(take(graph.outputs, 3), &Port::value);
  graph.outputs = drop(graph.outputs, tables.size());
  padding::Packer packer(graph, {graph.inputs[number].value, tables[0], tables[1], tables[2]});
  graph = Editor::run(std::move(graph), constant_cache,
                      std::bind_front(&padding::Packer::rewrite, &packer));
  return packer.finish(std::move(graph), mask);
}

}  // namespace tenon
