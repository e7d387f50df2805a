#pragma once

#include <map>

#include "expr/walk.h"
#include "passes/editor.h"

namespace tenon::padding {

/// The tables that `pack_tokens` adds to a graph. All are int64.
struct TokenTables {
  Value mask;
  /// For each token, its sequence and its position there.
  Value sequences;
  Value positions;
  /// For each element of the flattened mask, the tokens up to and including it.
  Value counts;
};

/// Where a tensor has its sequences and positions: each index is `parts[d]`, which is in terms of
/// `Tokens::sequence` and `Tokens::position`, plus something below `rest[d]`.
struct TokenLayout {
  Exprs parts;
  Exprs rest;
};

/// A tensor that is computed only for the tokens, as `[token, rest...]`.
struct Packed {
  TokenLayout layout;
  int source;
  /// Whether the model itself makes it zero at masked positions.
  bool is_masked = false;
};

/// Translates expressions from sequences and positions to packed tokens.
class Tokens {
 public:
  Tokens(Editor& editor, const TokenTables& tables, const Shape& mask_shape, const Expr& count);

  /// The layouts that a tensor of this shape could have.
  std::vector<TokenLayout> layouts_for(const Shape& shape) const;
  /// What is left of a load's indices, if it reads only the present token of a tensor in `layout`.
  std::optional<Exprs> rest_of(const Expr& access, const TokenLayout& layout) const;
  /// The sequence and the position that a load reads, and the rest of its indices.
  struct Place {
    Expr sequence;
    Expr position;
    Exprs rest;
  };
  Place place_of(const Expr& access, const TokenLayout& layout) const;

  /// Makes `expr`, which is in terms of `sequence` and `position`, read packed tensors at `token`.
  /// Undefined if it reads one at another position.
  Expr at_token(const Expr& expr, const Expr& token) const;
  Expr sequence_of(const Expr& token) const;
  Expr position_of(const Expr& token) const;
  /// How many tokens come before a position, which may be a sequence's end.
  Expr tokens_before(const Expr& in_sequence, const Expr& at) const;
  Expr is_token(const Expr& in_sequence, const Expr& at) const;
  /// Gives the mask a `value` at one place, and simplifies.
  Expr with_mask(const Expr& expr, const Expr& in_sequence, const Expr& at, int value) const;

  Editor& editor;
  const Expr count;
  /// Axes, or 0 for a batch of one.
  const Expr sequence;
  const Expr position;
  /// By the id of the padded tensor.
  std::map<int, Packed> packed;

 private:
  TokenTables tables_;
  Shape mask_shape_;
  DType mask_type_;
};

/// If `formula`, whose axes `at` gives for the present token, is attention that hides the masked
/// keys, adds it for the packed tokens and returns its load, in terms of `token` and `rest`.
/// `is_data` tells which tensors depend on the model's inputs.
Expr attend_to_tokens(const Tokens& tokens, const Formula& formula, const Substitution& at,
                      const Expr& token, const Exprs& rest,
                      const std::function<bool(int source)>& is_data);

}  // namespace tenon::padding
