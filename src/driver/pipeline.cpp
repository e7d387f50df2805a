#include "driver/pipeline.h"

#include "codegen/gpu/without_float64.h"
#include "driver/quantization.h"
#include "expr/narrow.h"
#include "graph/rewrite.h"
#include "graph/verifier.h"
#include "host/lower.h"
#include "kernel/fuse.h"
#include "loader/session_table.h"
#include "passes/editor.h"
#include "passes/sessions/variants.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

/// What a pass may read besides its graph.
struct Context {
  const Settings& settings;
  bool for_sessions = false;
  /// The graphs of a module share what one pass derives from their constants.
  ConstantCache constants = {};
};

using ModulePass = std::function<void(Module&, Context&)>;
using GraphPass = std::function<Graph(Graph, Context&)>;

enum class Need : uint8_t { Required, Optional };

struct Pass {
  std::string_view name;
  /// `-O 0` and `disable_passes` leave out the optional passes.
  Need need;
  ModulePass run;
  bool (*applies)(const Context&) = [](const Context&) { return true; };
};

/// Applies a pass to every graph and body. Dead code is then removed, and the result is verified.
ModulePass each_graph(const GraphPass& pass) {
  return [pass](Module& module, Context& context) {
    for (Graph* graph : module.graphs()) {
      *graph = apply_throughout(std::move(*graph), [&](Graph one) {
        return remove_dead_code(pass(std::move(one), context));
      });
      verify(*graph, module.functions);
    }
  };
}

ModulePass each_graph(const std::function<Graph(Graph)>& pass) {
  return each_graph([pass](Graph graph, Context&) { return pass(std::move(graph)); });
}

ModulePass each_graph(Graph (*pass)(Graph, ConstantCache&)) {
  return each_graph(
      [pass](Graph graph, Context& context) { return pass(std::move(graph), context.constants); });
}

/// Like `each_graph`, but inlines again where the pass has added values.
ModulePass then_inline(const GraphPass& pass) {
  return each_graph([pass](Graph graph, Context& context) {
    const size_t values = graph.types.size();
    graph = pass(std::move(graph), context);
    if (graph.types.size() == values || !context.settings.is_on("inline")) return graph;
    return inline_formulas(remove_dead_code(std::move(graph)));
  });
}

bool has_tensor_cores(const Context& context) {
  return context.settings.target().has_tensor_cores();
}

Graph finish_import(Graph graph, Context& context) {
  return round_float16_operands(std::move(graph), has_tensor_cores(context));
}

void expand(Module& module, Context& context) {
  each_graph(expand_operators)(module, context);
  for (Entry& entry : module.entries) entry.graph = separate_outputs(std::move(entry.graph));
}

bool has_padding(const Context& context) { return !context.settings.padding.empty(); }

void skip_padding(Module& module, Context& context) {
  const std::string& mask = context.settings.padding;
  const auto has_mask = [&](const Entry& entry) {
    return contains(map(entry.graph.inputs, &Port::name), mask);
  };
  if (std::ranges::none_of(module.entries, has_mask)) {
    throw Error(ErrorKind::Input, "the model has no input {} to mask padding; its inputs are: {}",
                quote(mask), join(module.entries[0].graph.inputs, ", ", [](const Port& one) {
                  return quote(one.name);
                }));
  }
  for (Entry& entry : module.entries) {
    if (has_mask(entry)) entry.graph = pack_tokens(std::move(entry.graph), mask, context.constants);
  }
  each_graph(inline_formulas)(module, context);
}

Graph lower_binary(Graph graph, Context& context) {
  return lower_binary_products(std::move(graph), context.constants);
}

Graph requantize(Graph graph, Context& context) {
  return fold_requantization(std::move(graph), context.constants, false);
}

Graph lower_quantized(Graph graph, Context& context) {
  return lower_quantized_products(std::move(graph), context.constants,
                                  preferred_quantized_types(context.settings.variants));
}

/// The tables are shared, so the best variant decides. The interpreter has no lower precision.
bool may_round_tables(const Context& context) {
  const Settings& settings = context.settings;
  return !settings.weights && !settings.quantizes && !settings.is_for_language &&
         settings.executor != Executor::Interpreter &&
         settings.target().fastest_of(settings.precisions);
}

Graph round_tables_to_precision(Graph graph, Context& context) {
  const Settings& settings = context.settings;
  return round_tables(std::move(graph), settings.target().fastest_of(settings.precisions).value(),
                      context.constants);
}

bool has_sessions(const Context& context) {
  return context.for_sessions && !context.settings.state.empty();
}

void add_entries_for_sessions(Module& module, Context& context) {
  // On a GPU, saving the rows that a step overwrites would take a second run and a wait for it,
  // which is longer than a copy of the whole state within the device.
  const bool may_overwrite = !context.settings.target().device;
  for (size_t i = 0, count = module.entries.size(); i < count; ++i) {
    auto variants =
        sessions::make_variants(module.entries[i], context.settings.state, may_overwrite);
    if (!variants) continue;
    module.entries.emplace_back(std::move(variants->in_place)).name =
        variant_name(i, runtime::Variant::InPlace);
    if (variants->spans)
      module.entries.emplace_back(std::move(*variants->spans)).name =
          variant_name(i, runtime::Variant::Spans);
  }
}

/// Whether the kernels are native code for a CPU's threads.
bool runs_on_threads(const Context& context) {
  const Settings& settings = context.settings;
  return !settings.target().device && !settings.target().emits_c() &&
         settings.executor != Executor::Interpreter;
}

/// With a 16-bit precision, a chain's products gain more than skipping the hidden keys would.
bool attends_early(const Context& context) {
  const Settings& settings = context.settings;
  return runs_on_threads(context) && (settings.is_for_language || has_padding(context) ||
                                      !settings.target().fastest_of(settings.precisions));
}

bool may_split_batches(const Context& context) {
  const Settings& settings = context.settings;
  return runs_on_threads(context) && !settings.is_for_language && settings.state.empty();
}

void split_entries(Module& module, Context& /*context*/) {
  for (Entry& entry : module.entries) {
    entry.graph = split_batches(std::move(entry.graph));
    verify(entry.graph, module.functions);
  }
}

Graph pad_for_tensor_cores(Graph graph, Context& context) {
  return pad_channels(std::move(graph), context.constants, !context.settings.precisions.empty());
}

/// A GPU's attention reads keys and values as the passes before it have stored them.
bool attends_late(const Context& context) { return context.settings.target().device.has_value(); }

Graph attend(Graph graph, Context& context) {
  return recognize_attention(std::move(graph), context.constants,
                             context.settings.target().device.has_value());
}

bool has_quantization(const Context& context) {
  const Settings& settings = context.settings;
  return settings.weights || settings.quantizes || settings.observes;
}

void quantize(Module& module, Context& context) {
  quantize_module(module, context.settings, context.constants);
}

using enum Need;

std::vector<Pass> graph_passes() {
  return {
      {"import", Required, each_graph(finish_import)},
      // Merging comes first, since a pattern that names a value twice must meet one value.
      {"merge-common", Optional, each_graph(merge_common_nodes)},
      {"recognize", Optional, each_graph(recognize_composites)},
      {"fold-batch-norms", Optional, each_graph(fold_batch_norms)},
  };
}

std::vector<Pass> formula_passes() {
  return {
      {"hoist-matmuls", Optional, each_graph(hoist_matmuls)},
      {"expand", Required, expand},
      // Inlining comes before folding, so that a weight's transposes are never computed.
      {"inline", Optional, each_graph(inline_formulas)},
      {"padding", Required, skip_padding, has_padding},
      {"binary", Optional, then_inline(lower_binary)},
      {"quantized", Optional, then_inline(lower_quantized)},
      {"requantize", Optional, each_graph(requantize)},
      {"fold-constants", Optional, each_graph(fold_constants)},
      {"quantize", Required, quantize, has_quantization},
      {"narrow-tables", Optional, each_graph(round_tables_to_precision), may_round_tables},
      {"append", Optional, add_entries_for_sessions, has_sessions},
      {"attention", Optional, then_inline(attend), attends_early},
      {"layout", Optional, each_graph(assign_layouts)},
      {"split-reductions", Optional, each_graph(split_reductions), runs_on_threads},
      {"split-batches", Optional, split_entries, may_split_batches},
      {"float16-operands", Optional, each_graph(store_float16_operands), has_tensor_cores},
      {"pad-channels", Optional, each_graph(pad_for_tensor_cores), has_tensor_cores},
      {"attention", Optional, then_inline(attend), attends_late},
      {"fold-constants", Optional, each_graph(fold_constants), attends_late},
  };
}

// The options of the last two stages can be disabled like passes.
constexpr std::string_view kFuse = "fuse";
constexpr std::string_view kChain = "chain";
constexpr std::string_view kNarrowTensors = "narrow-tensors";
constexpr std::string_view kExpandWeights = "expand-weights";
constexpr std::string_view kGemv = "gemv";
constexpr std::string_view kWinograd = "winograd";
constexpr std::string_view kFixedPoint = "fixed-point";

/// C source is for small devices. It has one fixed workspace, and no chains or Winograd
/// convolutions, which both trade memory for speed.
bool has_little_memory(const Target& target) { return target.emits_c(); }

Module run_passes(Module module, const std::vector<Pass>& passes, const Context& initial) {
  const Settings& settings = initial.settings;
  for (const Pass& pass : passes) {
    Context context = initial;
    if ((pass.need == Required || settings.is_on(pass.name)) && pass.applies(context))
      run_step(settings, pass.name, [&] { pass.run(module, context); });
  }
  return module;
}

void list_constants(const Graph& graph, Integers& sizes) {
  for (const Node& node : graph.nodes) {
    if (const auto* constant = node.as<Tensor>()) sizes.push_back(std::ssize(constant->bytes()));
    for (const auto& body : node.bodies) list_constants(*body, sizes);
  }
}

/// Some kernels store their weights in a form that is several times as large. In a large model only
/// the smallest weights may grow, so that it still fits in memory. Returns the size in bytes of the
/// smallest constant that may not.
int64_t growth_limit(const FusedModule& module) {
  constexpr int64_t kBytesOfALargeModel = 2'000'000'000;
  // At most a tenth of the bytes of weights may grow.
  constexpr int64_t kShareDivisor = 10;
  Integers sizes;
  for (const FusedModule::Member& member : module.members)
    list_constants(member.fused.graph, sizes);
  const int64_t total = std::reduce(sizes.begin(), sizes.end());
  if (total < kBytesOfALargeModel) return INT64_MAX;
  std::ranges::sort(sizes);
  auto next = sizes.begin();
  for (int64_t room = total / kShareDivisor; *next <= room; ++next) room -= *next;
  return *next;
}

bool may_grow(const Kernel& kernel, int64_t limit) {
  return std::ranges::none_of(kernel.buffers, [&](const KernelBuffer& buffer) {
    return buffer.role == KernelBuffer::Role::Constant &&
           buffer.size.bounds().low * byte_size(buffer.dtype) >= limit;
  });
}

bool has_16_bit_constant(const Kernel& kernel) {
  return std::ranges::any_of(kernel.buffers, [](const KernelBuffer& buffer) {
    return buffer.role == KernelBuffer::Role::Constant && is_16_bit_float(buffer.dtype);
  });
}

}  // namespace

Module simplify_graphs(Module module, const Settings& settings) {
  for (Graph* graph : module.graphs()) graph->named = {};
  return run_passes(std::move(module), graph_passes(), {settings});
}

Module offload_regions(Module module, const Settings& settings, offload::Offloader& offloader) {
  if (settings.backends.empty()) return module;
  const auto offload = [&](const Graph& graph) { return offloader.run(graph); };
  return run_passes(std::move(module), {{"offload", Required, each_graph(offload)}}, {settings});
}

Module lower_to_formulas(Module module, const Settings& settings, bool for_sessions) {
  return run_passes(std::move(module), formula_passes(), {settings, for_sessions});
}

FusedModule fuse_kernels(Module module, const Settings& settings, const Target& target) {
  FusedModule result{{}, module.entries.size()};
  const auto precision = target.fastest_of(settings.precisions);
  const auto add = [&](const std::string& name, Graph& graph) {
    FusedGraph fused =
        run_step(settings, kFuse, [&] { return fuse(std::move(graph), settings.is_on(kFuse)); });
    if (settings.is_on(kChain) && !target.device && !has_little_memory(target))
      run_step(settings, kChain, [&] { chain_kernels(fused, target); });
    if (precision && settings.is_on(kNarrowTensors))
      run_step(settings, kNarrowTensors, [&] { narrow_tensors(fused, *precision); });
    if (settings.rounds_activations && settings.opt_level > 1 && settings.is_on(kFixedPoint))
      run_step(settings, kFixedPoint, [&] { mark_block_products(fused, target); });
    if (!target.device && !target.emits_c()) mark_shared_tables(fused);
    if (settings.is_on(kExpandWeights) && !target.device && !has_little_memory(target))
      run_step(settings, kExpandWeights, [&] { mark_weights_to_expand(fused, target, precision); });
    if (settings.is_on(kGemv)) run_step(settings, kGemv, [&] { specialize_gemv(fused); });
    if (settings.is_on(kGemv) && target.device)
      run_step(settings, kGemv, [&] { specialize_tiles(fused, *target.device); });
    result.members.push_back({name, std::move(fused)});
  };
  for (Entry& entry : module.entries) add(entry.name, entry.graph);
  for (Function& function : module.functions) add(function.name, function.graph);
  return result;
}

host::Program schedule_kernels(FusedModule fused, const Settings& settings, const Target& target,
                               host::Weights& weights, Chooser* chooser) {
  const auto memory = has_little_memory(target) ? host::Memory::Fixed : host::Memory::Growing;
  const bool may_round = settings.opt_level > 1;
  const bool may_use_winograd =
      may_round && settings.is_on(kWinograd) && !has_little_memory(target);
  const int64_t limit = growth_limit(fused);
  const auto numerics = [&](const Kernel& kernel) {
    const bool stays_small = settings.weights && has_16_bit_constant(kernel);
    return Numerics{.winograd = may_use_winograd && !stays_small && may_grow(kernel, limit),
                    .fixed_point = may_round && settings.is_on(kFixedPoint),
                    .precision = target.fastest_of(settings.precisions)};
  };
  const auto choose = [&](const KernelCall& call) {
    if (chooser == nullptr) return Parameters();
    return chooser->choose({call.kernel, call.origins, target, numerics(call.kernel)});
  };
  const auto resolve_preferences = [&](const Kernel& kernel, const Parameters& preferences) {
    Decider decider;
    decider.preferences = preferences;
    if (!preferences.empty()) decide_kernel(kernel, target, numerics(kernel), decider);
    return decider.values();
  };
  const auto schedule = [&](const Kernel& kernel, const Parameters& parameters) {
    return schedule_kernel(kernel, target, numerics(kernel), parameters);
  };
  host::Program program = run_step(settings, "schedule", [&] {
    return host::lower(std::move(fused),
                       {choose, resolve_preferences, schedule, target.device.has_value()}, memory,
                       weights);
  });
  if (target.device && target.device->api != Api::Cuda) codegen::avoid_float64(program);
  program.is_guarded = settings.guard;
  program.seeds_all = settings.seeds_all;
  return program;
}

const std::vector<std::string_view>& optional_passes() {
  static const std::vector<std::string_view> kNames = [] {
    const auto passes = filter(concat(graph_passes(), formula_passes()),
                               [](const Pass& pass) { return pass.need == Optional; });
    std::vector<std::string_view> names;
    for (const Pass& pass : passes) {
      if (!contains(names, pass.name)) names.push_back(pass.name);
    }
    return concat(names,
                  {kFuse, kChain, kNarrowTensors, kExpandWeights, kGemv, kWinograd, kFixedPoint});
  }();
  return kNames;
}

}  // namespace tenon::driver
