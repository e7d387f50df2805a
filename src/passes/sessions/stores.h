#pragma once

// A store is state that a run updates in place. `caches.cpp` makes one of state that grows, and
// `overwrites.cpp` of state of which a few rows are replaced.

#include "expr/walk.h"
#include "graph/graph.h"

namespace tenon::sessions {

/// The positions of an input and of the output that feeds it.
struct State {
  size_t input;
  size_t output;
};

/// If the output is the input with more joined to the end of one axis, makes a store of it, and
/// returns that axis. Caches of one length take their room from `rooms`, so that they share
/// kernels.
std::optional<int64_t> append_in_place(Graph& graph, const State& state, Substitution& rooms);

/// If the output is the input with some rows replaced, makes a store of it. Returns a new value,
/// int64 `[..., 2]`, with the flat position and the length of each row that the run will write.
std::optional<Value> overwrite_in_place(Graph& graph, const State& state);

/// Rewrites `q @ (keys * scale)` as `(q @ keys) * scale`. Exporters write the first form, which
/// would copy the whole cache for each token.
Graph move_scales_after_products(Graph graph, const Values& caches);

/// Replaces the If at position `node` with one of its two bodies. A run that would take the other
/// is a bad input.
Graph with_one_branch(Graph graph, size_t node, size_t branch);

/// The condition under which `body` is `element`, as far as its selects and guards show.
Expr keeps(const Expr& body, const Expr& element);

/// Adds a formula before the node that makes `successor`, with that node's origin.
Value insert_before(Graph& graph, Value successor, const Formula& formula);
/// Makes the run a bad input, just before `successor` is made, unless `holds` at all of `axes`.
void insert_check(Graph& graph, Value successor, const Exprs& axes, const Expr& holds);
/// Makes `result` an update of `store`, and gives `output` an empty tensor of `shape` in its place.
void replace_with_update(Graph& graph, Value result, const Values& inputs, Port& output,
                         const Shape& shape, bool has_distinct_targets);

}  // namespace tenon::sessions
