#pragma once

// Reductions keep each reduced axis, with size 1. Axes count from the front and are sorted.

#include "graph/builder.h"

namespace tenon::ops {

struct Reduce {
  Reducer reducer;
  Integers axes;

  static std::string_view name() { return "reduce"; }
  Attributes attributes() const { return {{"by", to_string(reducer)}, {"axes", axes}}; }
  Value define(Builder& b, const Values& inputs) const;
};

struct Mean {
  Integers axes;

  static std::string_view name() { return "mean"; }
  Attributes attributes() const { return {{"axes", axes}}; }
  Value define(Builder& b, const Values& inputs) const;
};

/// The first or last position of the minimum or maximum, as int64. A NaN counts as the extreme.
struct ArgReduce {
  Reducer reducer;
  int64_t axis;
  bool last = false;

  static std::string_view name() { return "arg_reduce"; }
  Attributes attributes() const {
    return {{"by", to_string(reducer)}, {"axis", axis}, {"last", int64_t{last}}};
  }
  Value define(Builder& b, const Values& inputs) const;
};

}  // namespace tenon::ops
