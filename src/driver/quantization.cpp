#include "driver/quantization.h"

#include "expr/arithmetic.h"
#include "graph/verifier.h"
#include "passes/quantizer/layers.h"
#include "passes/quantizer/quantizer.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

/// Whether the graph has a float convolution that is large enough for Winograd's algorithm.
bool has_large_convolution(const Graph& graph) {
  constexpr int64_t kFewestWeights = 4096;
  return std::ranges::any_of(quantizer::find_layers(graph), [](const quantizer::Layer& layer) {
    return layer.is_dense() && quantizer::slides_by_one(layer.formula()) &&
           product(extents_of(concat(layer.columns, layer.k))).bounds().low >= kFewestWeights;
  });
}

/// What to tell the user if the options cost such a convolution more than they save. Else nothing.
std::optional<std::string> cost_to_convolutions(const Settings& settings) {
  const Target& target = settings.target();
  if (settings.opt_level < 2 || !settings.is_on("winograd") || target.device || target.emits_c() ||
      settings.executor == Executor::Interpreter)
    return std::nullopt;
  if (!settings.quantizes) {
    return text(
        "with weights in {}, convolutions cannot use Winograd's algorithm, and may take twice as "
        "long; the precision int8, with calibration, is both small and fast",
        settings.weights.value().name);
  }
  const MatrixInstruction* instruction =
      target.find_instruction({preferred_quantized_types(settings.variants).lhs, DType::Int8});
  // A target with no gain from int8 at all has had its warning.
  if (settings.calibration || byte_size(instruction->lhs) == 1 || instruction->k == 1)
    return std::nullopt;
  return text("on target {}, int8 convolutions with no calibration may be slower than float32",
              settings.requested_target);
}

/// Quantises the graph's layers, and then lowers them as those of a quantised model are.
Graph quantize_layers(Graph graph, const Settings& settings, const quantizer::Policy& policy,
                      ConstantCache& constants) {
  graph = remove_dead_code(quantizer::quantize_layers(graph, policy));
  if (settings.is_on("quantized"))
    graph = remove_dead_code(lower_quantized_products(std::move(graph), constants, policy.types));
  if (settings.is_on("inline")) graph = remove_dead_code(inline_formulas(std::move(graph)));
  if (settings.is_on("requantize")) graph = fold_requantization(std::move(graph), constants, true);
  return fold_constants(remove_dead_code(std::move(graph)));
}

}  // namespace

void quantize_module(Module& module, const Settings& settings, ConstantCache& constants) {
  Graph& first = module.entries[0].graph;
  if (settings.observes) {
    first = quantizer::observe(remove_dead_code(fold_constants(std::move(first))));
    return;
  }
  const WeightFormat int8 = find_weight_format("int8");
  const quantizer::Policy policy{preferred_quantized_types(settings.variants), nullptr,
                                 settings.weights && settings.weights->name != int8.name,
                                 settings.progress};
  std::optional<std::string> warning = cost_to_convolutions(settings);
  for (Graph* graph : module.graphs()) {
    // The samples were for the first entry, and no output shows what its bodies compute.
    quantizer::Policy own = policy;
    if (graph == &first) own.calibration = settings.calibration.get();
    *graph = apply_throughout(std::move(*graph), [&](Graph one) {
      if (settings.quantizes) one = remove_dead_code(fold_constants(std::move(one)));
      if (warning && has_large_convolution(one)) settings.warn(*std::exchange(warning, {}));
      if (settings.quantizes)
        one = quantize_layers(std::move(one), settings, std::exchange(own, policy), constants);
      one = settings.weights ? compress_weights(std::move(one), *settings.weights, constants)
                             : round_tables(std::move(one), DType::Int8, constants);
      return remove_dead_code(std::move(one));
    });
    verify(*graph, module.functions);
  }
}

}  // namespace tenon::driver
