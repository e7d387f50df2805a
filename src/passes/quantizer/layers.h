#pragma once

#include <string>

#include "graph/graph.h"

namespace tenon::quantizer {

/// A float32 contraction of a run-time tensor with constant weights.
struct Layer {
  /// Names the layer in every compilation of one model, whatever its target and its outputs.
  std::string key;
  const Node* node;
  /// The view of the run-time tensor, and the weights as a float32.
  Expr data;
  Expr weights;
  /// The axes of the result on which the weights depend.
  Exprs columns;
  /// The summed axes. If one of them is the channel, it comes last.
  Exprs k;
  /// The axis of the run-time tensor whose index the weights follow, if there is one.
  std::optional<size_t> channel_axis = {};
  /// Whether the layer reads only some of the tensor's channels, which the others say nothing
  /// about.
  bool reads_part = false;

  const Formula& formula() const { return *node->as<Formula>(); }
  Value input() const { return {viewed_load(data).source()}; }
  /// The index along `channel_axis`, or 0.
  Expr channel() const { return channel_axis ? viewed_load(data).operand(*channel_axis) : 0; }
  /// False for a depthwise convolution, each of whose columns has data of its own.
  bool is_dense() const;
  /// Whether the layer is a matrix product: its data neither slides nor is padded, and is the same
  /// for all the columns.
  bool is_matmul() const;
};

/// Lists the graph's layers that int8 could serve, in order. Constants must have been folded.
std::vector<Layer> find_layers(const Graph& graph);

/// The layers that read all of one tensor, and so share its codes, or one that reads a part.
struct SharedInput {
  std::vector<const Layer*> layers;
  /// The axis that all of them take as the channel, if they agree.
  std::optional<size_t> channel_axis;

  Value value() const { return layers[0]->input(); }
};

std::vector<SharedInput> group_by_input(const std::vector<Layer>& layers);

}  // namespace tenon::quantizer
