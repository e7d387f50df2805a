#pragma once

// A pass keeps the graph's results, up to rounding, unless it says otherwise. `driver/pipeline.cpp`
// has their order, and applies each to the bodies within a graph too.

#include "graph/module.h"

namespace tenon {

struct ConstantCache;
struct QuantizedTypes;

// On any graph.

/// Drops the nodes that no output, assertion, call or symbol needs.
Graph remove_dead_code(Graph graph);

// On graphs of operators.

/// Removes each `ops::HalfFactor`. With `rounds`, for tensor cores, its input is rounded to
/// float16.
Graph round_float16_operands(Graph graph, bool rounds);

/// Computes once what several nodes compute from the same inputs.
Graph merge_common_nodes(const Graph& graph);

/// Replaces exporters' decompositions of GELU, layer norm, group norm, softmax and log2 with the
/// operators.
Graph recognize_composites(const Graph& graph);

/// Folds a batch norm with constant parameters into the convolution before it.
Graph fold_batch_norms(const Graph& graph);

/// Hoists out of a loop the matrix products that need nothing from earlier iterations, and computes
/// each for all iterations at once. A body that it changes is left as formulas.
Graph hoist_matmuls(const Graph& graph);

// On graphs of formulas.

/// Gives each output a formula of its own, so that it can be written to the caller's buffer. Only
/// an entry needs this, since a body or a function can share its results' memory.
Graph separate_outputs(Graph graph);

/// Substitutes views and other formulas into their readers, wherever that adds little work.
Graph inline_formulas(Graph graph);

// The next two leave views and elementwise formulas for `inline_formulas`.

/// Turns a contraction of a sign with two-valued weights into XOR and popcount, as in XNOR-Net.
Graph lower_binary_products(Graph graph, ConstantCache& constant_cache);

/// Makes a contraction of dequantised tensors multiply their integer codes.
Graph lower_quantized_products(Graph graph, ConstantCache& constant_cache,
                               const QuantizedTypes& types);

/// Merges the scales that lead from integers to quantised results. With `folds_floats`, it also
/// reorders sums and products of floats that follow a layer or lead to codes.
Graph fold_requantization(Graph graph, ConstantCache& constant_cache, bool folds_floats);

struct WeightFormat {
  std::string_view name;
  int bits;
  /// How many neighbours along K share a scale; 0 for all.
  int64_t group = 0;
  /// In a language model, codes always have groups, tables have them too, and the last layer keeps
  /// at least 6 bits. Weights that are quantised already are rounded again.
  bool is_for_language = false;
};

WeightFormat find_weight_format(std::string_view name);

/// Has a contraction read both operands as float16, if float16 holds them, so that tensor cores can
/// multiply them.
Graph store_float16_operands(Graph graph, ConstantCache& constant_cache);

/// Rounds the weights of products, and embeddings, to `format`. It changes the results.
Graph compress_weights(Graph graph, const WeightFormat& format, ConstantCache& constant_cache);

/// Rounds embeddings to `type`: a 16-bit float, or int8 with a scale for each row. It changes the
/// results.
Graph round_tables(Graph graph, DType type, ConstantCache& constant_cache);

/// Pads the channels of a convolution in 16-bit floats to a multiple of 8, for tensor cores. With
/// `may_round`, one in float32 counts too.
Graph pad_channels(Graph graph, ConstantCache& constant_cache, bool may_round);

/// Replaces attention with the primitive that skips hidden keys. A NaN or an infinity at such a key
/// may then have no effect. For a CPU, it takes only what would be slower as a chain.
Graph recognize_attention(Graph graph, ConstantCache& constant_cache, bool is_for_gpu);

/// Cuts each long reduction of fixed length that has few results into parts, which threads share.
Graph split_reductions(Graph graph, ConstantCache& constant_cache);

/// Computes each tensor only where the input `mask`, `[batch, length]`, is not 0, and makes it zero
/// elsewhere. It refuses a graph in which other positions may reach those. The graph is an entry.
Graph pack_tokens(Graph graph, const std::string& mask, ConstantCache& constant_cache);

/// Takes a large batch through an entry's first layers in pieces that stay in cache.
Graph split_batches(Graph graph);

/// Evaluates the formulas that read only constants, and moves constants into the bodies that
/// capture them.
Graph fold_constants(Graph graph);

/// Chooses the order in which each intermediate tensor's axes are stored. A contraction puts its
/// weights' axis last, which makes a convolution channels-last, and other formulas follow what
/// they read. Inputs and outputs keep their order.
Graph assign_layouts(Graph graph);

}  // namespace tenon
