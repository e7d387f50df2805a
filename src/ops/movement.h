#pragma once

// Data movement that depends only on shapes. Axes count from the front.

#include "graph/builder.h"

namespace tenon::ops {

struct Reshape {
  Shape shape;

  static std::string_view name() { return "reshape"; }
  Attributes attributes() const { return {{"shape", shape}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Axis `i` of the result is axis `order[i]` of the input.
struct Transpose {
  Integers order;

  static std::string_view name() { return "transpose"; }
  Attributes attributes() const { return {{"order", order}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Broadcasts the input with a tensor of `shape`.
struct Expand {
  Shape shape;

  static std::string_view name() { return "expand"; }
  Attributes attributes() const { return {{"shape", shape}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Takes `shape` elements from `starts`, `steps` apart. The caller keeps them in range.
struct Slice {
  Exprs starts;
  Exprs steps;
  Shape shape;

  static std::string_view name() { return "slice"; }
  Attributes attributes() const { return {{"starts", starts}, {"steps", steps}, {"shape", shape}}; }
  Value define(Builder& b, const Values& inputs) const;
};

struct Concat {
  int64_t axis;

  static std::string_view name() { return "concat"; }
  Attributes attributes() const { return {{"axis", axis}}; }
  Value define(Builder& b, const Values& inputs) const;
};

enum class PadMode : uint8_t { Constant, Edge, Reflect, Wrap };

/// A negative amount crops. With `PadMode::Constant`, a second input is the scalar to pad with.
struct Pad {
  Exprs before;
  Exprs after;
  PadMode mode = PadMode::Constant;

  static std::string_view name() { return "pad"; }
  Attributes attributes() const;
  Value define(Builder& b, const Values& inputs) const;
};

struct Tile {
  Exprs repeats;

  static std::string_view name() { return "tile"; }
  Attributes attributes() const { return {{"repeats", repeats}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Gives `start + i * step` for each `i` below `count`. Inputs: the scalars start and step.
struct Range {
  Expr count;

  static std::string_view name() { return "range"; }
  Attributes attributes() const { return {{"count", count}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// Narrows one axis of `slice` as Python's `start:end:step` would.
void narrow_slice(Slice& slice, int64_t axis, const Expr& start, const Expr& end, const Expr& step);
/// Replaces a -1 in `shape` with the size that preserves the element count of `x`.
Shape complete_shape(Builder& b, Value x, Shape shape);
/// Takes `count` elements from `start` along one axis.
Value slice_axis(Builder& b, Value x, int64_t axis, const Expr& start, const Expr& count);
/// Moves axis `from` to position `to`. Either may count from the end.
Value move_axis(Builder& b, Value x, int64_t from, int64_t to);
/// Reshapes a vector so that it broadcasts along `axis` of a tensor of rank `rank`.
Value along_axis(Builder& b, Value vector, int64_t axis, int64_t rank);

}  // namespace tenon::ops
