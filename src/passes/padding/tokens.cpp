#include "passes/padding/tokens.h"

#include "expr/arithmetic.h"
#include "support/ranges.h"

namespace tenon::padding {
namespace {

/// Exporters compute positions in tensors of int64. As indices, they simplify.
Expr with_index_arithmetic(const Expr& expr) {
  constexpr int64_t kLargestConstant = int64_t{1} << 24;
  const auto as_index = [&](const Expr& x) {
    if (x.type() != DType::Int64) return Expr();
    if (x.is(Kind::Cast) && x.operand(0).type() == DType::Index && !x.has_loads())
      return x.operand(0);
    const auto number = x.as_integer();
    return number > -kLargestConstant && number < kLargestConstant ? Expr(*number) : Expr();
  };
  Substitution done;
  for (const Expr& part : subexpressions({expr})) {
    const Expr own = with_operands(
        part, map(part.operands(), [&](const Expr& operand) { return done.at(operand); }));
    done[part] = own;
    if (!is_comparison(own.kind()) && (own.kind() < Kind::Add || own.kind() > Kind::Mul)) continue;
    const Exprs x = map(own.operands(), as_index);
    if (x[0].defined() && x[1].defined())
      done[part] = cast(own.type(), binary(own.kind(), x[0], x[1]));
  }
  return done.at(expr);
}

Expr read_index(Value table, const Expr& i) {
  return cast(DType::Index, load(DType::Int64, table.id, {i}));
}

}  // namespace

Tokens::Tokens(Editor& editor, const TokenTables& tables, const Shape& mask_shape,
               const Expr& count)
    : editor(editor),
      count(count),
      sequence(positions_of({axis("sequence", mask_shape[0])})[0]),
      position(axis("position", mask_shape[1])),
      tables_(tables),
      mask_shape_(mask_shape),
      mask_type_(editor.type(load(DType::Bool, tables.mask.id, {})).dtype) {}

std::vector<TokenLayout> Tokens::layouts_for(const Shape& shape) const {
  const Expr& batch = mask_shape_[0];
  const Expr& length = mask_shape_[1];
  std::vector<TokenLayout> layouts;
  const auto with_part = [&](TokenLayout layout, size_t d, const Expr& part, const Expr& rest) {
    layout.parts[d] = part;
    layout.rest[d] = rest;
    return layout;
  };
  const TokenLayout plain{Exprs(shape.size(), 0), shape};
  for (size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == batch * length) {
      layouts.push_back(with_part(plain, d, sequence * length + position, 1));
      if (batch != 1) layouts.push_back(with_part(plain, d, position * batch + sequence, 1));
    }
    // The sequences may share an axis with the heads.
    for (size_t other = 0; shape[d] == length && batch != 1 && other < shape.size(); ++other) {
      const Expr heads = floor_div(shape[other], batch);
      if (other != d && heads.is_constant() && heads * batch == shape[other])
        layouts.push_back(
            with_part(with_part(plain, d, position, 1), other, sequence * heads, heads));
    }
  }
  return layouts;
}

std::optional<Exprs> Tokens::rest_of(const Expr& access, const TokenLayout& layout) const {
  Exprs rest;
  for (size_t d = 0; d < layout.parts.size(); ++d) {
    const Expr own = access.operand(d) - layout.parts[d];
    if (layout.parts[d] != 0 && !in_range(own, layout.rest[d]).is_true()) return std::nullopt;
    if (layout.rest[d] != 1) rest.push_back(own);
  }
  return rest;
}

Tokens::Place Tokens::place_of(const Expr& access, const TokenLayout& layout) const {
  Place place{0, 0, {}};
  for (size_t d = 0; d < layout.parts.size(); ++d) {
    const Expr& part = layout.parts[d];
    const Expr& index = access.operand(d);
    if (part == position) {
      place.position = index;
    } else if (part == sequence * mask_shape_[1] + position) {
      place.sequence = floor_div(index, mask_shape_[1]);
      place.position = floor_mod(index, mask_shape_[1]);
    } else if (depends_on(part, position)) {
      place.sequence = floor_mod(index, mask_shape_[0]);
      place.position = floor_div(index, mask_shape_[0]);
    } else if (part != 0) {
      place.sequence = floor_div(index, layout.rest[d]);
    }
    if (layout.rest[d] != 1)
      place.rest.push_back(part == 0 ? index : floor_mod(index, layout.rest[d]));
  }
  return place;
}

Expr Tokens::at_token(const Expr& expr, const Expr& token) const {
  bool fits = true;
  const Expr own = rewrite_loads(with_mask(expr, sequence, position, 1), [&](const Expr& access) {
    const auto found = packed.find(access.source());
    if (found == packed.end()) return access;
    const auto rest = rest_of(access, found->second.layout);
    fits &= rest.has_value();
    return rest ? load(access.type(), found->second.source, concat({token}, *rest)) : access;
  });
  Substitution places{{position, position_of(token)}};
  if (sequence != 0) places[sequence] = sequence_of(token);
  return fits ? substitute(own, places) : Expr();
}

Expr Tokens::sequence_of(const Expr& token) const { return read_index(tables_.sequences, token); }
Expr Tokens::position_of(const Expr& token) const { return read_index(tables_.positions, token); }

Expr Tokens::tokens_before(const Expr& in_sequence, const Expr& at) const {
  const Expr flat = in_sequence * mask_shape_[1] + at;
  return cast(DType::Index, guarded(flat > 0, load(DType::Int64, tables_.counts.id, {flat - 1}),
                                    integer(DType::Int64, 0)));
}

Expr Tokens::is_token(const Expr& in_sequence, const Expr& at) const {
  return cast(DType::Bool, load(mask_type_, tables_.mask.id, {in_sequence, at}));
}

Expr Tokens::with_mask(const Expr& expr, const Expr& in_sequence, const Expr& at, int value) const {
  return substitute(
      with_index_arithmetic(expr),
      {{load(mask_type_, tables_.mask.id, {in_sequence, at}), integer(mask_type_, value)}});
}

}  // namespace tenon::padding
