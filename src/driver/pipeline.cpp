#include "driver/pipeline.h"

#include <array>

#include "codegen/gpu/shaders.h"
#include "codegen/llvm/backend.h"
#include "driver/description.h"
#include "driver/growth.h"
#include "driver/libraries.h"
#include "driver/outline.h"
#include "graph/printer.h"
#include "graph/rewrite.h"
#include "graph/verifier.h"
#include "host/bytecode.h"
#include "host/lower.h"
#include "kernel/chain.h"
#include "kernel/fuse.h"
#include "kernel/single_rows.h"
#include "lang/source.h"
#include "offload/offload.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/error.h"
#include "support/job.h"
#include "support/ranges.h"

namespace tenon {
namespace {

enum class Stop : uint8_t {
  Graph,
  Offload,
  Formulas,
  Fused,
  Host,
  Bytecode,
  Loops,
  Llvm,
  Asm,
  Source,
  Outline,
  Artefact
};

constexpr auto kStageNames =
    std::to_array<std::string_view>({"graph", "offload", "formulas", "fused", "host", "bytecode",
                                     "loops", "llvm", "asm", "source"});

/// Runs the steps of one compilation, and takes the blame for their bugs.
class Steps {
 public:
  explicit Steps(const CompileOptions& options)
      : options_(options), variants_(find_variants(options.target)) {
    if (options.opt_level < 0 || options.opt_level > 2)
      general_error("the optimisation level is 0, 1 or 2, not {}", options.opt_level);
    // The runtime's own symbols start with that.
    if (!is_identifier(options.name) || options.name == "tenon") {
      general_error("{} cannot be the name: it must be an identifier in C, other than 'tenon'",
                    quote(options.name));
    }
    if (!options.weights.empty()) find_weight_format(options.weights);
    for (const std::string& name : options.disabled_passes) {
      if (contains(optional_passes(), name)) continue;
      general_error("there is no pass {}; the passes are {}", quote(name),
                    join(optional_passes(), ", "));
    }
  }

  const CompileOptions& options() const { return options_; }
  const Variants& variants() const { return variants_; }

  bool is_on(std::string_view pass) const {
    ensure(contains(optional_passes(), pass), "an optional pass is listed");
    return options_.opt_level > 0 && !contains(options_.disabled_passes, pass);
  }

  template <typename Step>
  auto run(std::string_view name, const Step& step) const {
    check_stop();
    options_.progress(name, 0, 1);
    try {
      return run_activity(text("compiling the model, in the step '{}'", name), step);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::Internal) throw;
      throw error.within(text("a bug in Tenon's step '{}'", name));
    }
  }

  template <typename Pass>
  void always(std::string_view name, Module& module, const Pass& pass) const {
    run(name, [&] {
      for (Graph* graph : module.graphs()) {
        *graph = apply_throughout(std::move(*graph), [&](auto&& one) {
          return remove_dead_code(pass(std::forward<decltype(one)>(one)));
        });
        verify(*graph, module.functions);
      }
    });
  }

  template <typename Pass>
  void optionally(std::string_view name, Module& module, const Pass& pass) const {
    if (is_on(name)) always(name, module, pass);
  }

 private:
  const CompileOptions& options_;
  Variants variants_;
};

IntegerHabits habits_of(const Variants& variants) {
  const auto needs_signs = [](const Target& variant) {
    return variant.has(Instruction::DotSignedQuads) && !variant.has(Instruction::DotQuads);
  };
  return {std::ranges::any_of(variants, needs_signs) ? DType::Int8 : DType::UInt8,
          !variants[0].has(Instruction::MultiplyWidening) && !variants[0].emits_c()};
}

/// For quantised and binarised models. Any other gains no values, and so is not inlined again.
void lower_narrow_products(Module& module, const Steps& steps) {
  ConstantCache constant_cache;
  const auto lower = [&](std::string_view name, const auto& pass) {
    steps.optionally(name, module, [&](Graph graph) {
      const size_t values = graph.types.size();
      graph = pass(std::move(graph), constant_cache);
      if (graph.types.size() == values || !steps.is_on("inline")) return graph;
      return inline_formulas(remove_dead_code(std::move(graph)));
    });
  };
  lower("binary", lower_binary_products);
  lower("quantized", [&](Graph graph, ConstantCache& known) {
    return lower_quantized_products(std::move(graph), known, habits_of(steps.variants()));
  });
  steps.optionally("requantize", module, [&](Graph graph) {
    return fold_requantization(std::move(graph), constant_cache);
  });
}

void add_entries_for_sessions(Module& module, const CompileOptions& options) {
  for (size_t i = 0, count = module.entries.size(); i < count; ++i) {
    auto variant = append_in_place(module.entries[i], options.state);
    if (!variant) continue;
    // No entry of the user's has such a name.
    variant->name = std::to_string(i);
    module.entries.push_back(std::move(*variant));
  }
}

/// The first half of the pipeline, up to the stage `last`.
Module rewrite_module(Module module, const Steps& steps, offload::Offloader& offloader, Stop last) {
  const bool has_tensor_cores = steps.variants()[0].device.value_or(Device()).has_tensor_cores;
  steps.always("import", module, [&](Graph graph) {
    return round_float16_operands(std::move(graph), has_tensor_cores);
  });
  // Merging comes first, since a pattern that names a value twice must meet one value.
  steps.optionally("merge-common", module, merge_common_nodes);
  steps.optionally("recognize", module, recognize_composites);
  steps.optionally("fold-batch-norms", module, fold_batch_norms);
  if (last == Stop::Graph) return module;

  if (!steps.options().backends.empty())
    steps.always("offload", module, [&](const Graph& graph) { return offloader.run(graph); });
  if (last == Stop::Offload) return module;

  steps.optionally("hoist-matmuls", module, hoist_matmuls);

  steps.always("expand", module, expand_operators);
  for (Entry& entry : module.entries) entry.graph = separate_outputs(std::move(entry.graph));
  // Inlining comes before folding, so that a weight's transposes are never computed.
  steps.optionally("inline", module, inline_formulas);
  lower_narrow_products(module, steps);
  steps.optionally("fold-constants", module, fold_constants);
  if (const std::string& name = steps.options().weights; !name.empty()) {
    const WeightFormat format = find_weight_format(name);
    ConstantCache constant_cache;
    steps.always("weights", module, [&](Graph graph) {
      return compress_weights(std::move(graph), format, constant_cache);
    });
  }
  if (last > Stop::Formulas && !steps.options().state.empty() && steps.is_on("append") &&
      !steps.variants()[0].device)
    steps.run("append", [&] { add_entries_for_sessions(module, steps.options()); });
  steps.optionally("layout", module, assign_layouts);
  if (has_tensor_cores) {
    ConstantCache constant_cache;
    steps.optionally("float16-operands", module, [&](Graph graph) {
      return store_float16_operands(std::move(graph), constant_cache);
    });
  }
  return module;
}

FusedModule make_kernels(Module module, const Steps& steps, const Target& target) {
  FusedModule result{{}, module.entries.size()};
  const auto add = [&](const std::string& name, Graph& graph) {
    FusedGraph fused =
        steps.run("fuse", [&] { return fuse(std::move(graph), steps.is_on("fuse")); });
    // Chains are for caches, and take memory.
    if (steps.is_on("chain") && !target.emits_c())
      steps.run("chain", [&] { chain_kernels(fused, target); });
    if (steps.is_on("single-rows"))
      steps.run("single-rows", [&] { specialize_single_rows(fused); });
    result.members.push_back({name, std::move(fused)});
  };
  for (Entry& entry : module.entries) add(entry.name, entry.graph);
  for (Function& function : module.functions) add(function.name, function.graph);
  return result;
}

host::Program schedule_kernels(FusedModule fused, const Steps& steps, const Target& target,
                               host::Weights& weights) {
  const CompileOptions& options = steps.options();
  const bool may_round = options.opt_level > 1;
  const GrowthLimit growth(fused);
  const auto numerics = [&](const Kernel& kernel) {
    return Numerics{
        may_round && steps.is_on("winograd") && !target.emits_c() && growth.allows(kernel),
        options.precision == "bfloat16", may_round && steps.is_on("fixed-point"),
        options.precision == "float16"};
  };
  const auto choose = [&](const KernelCall& call) {
    if (!options.parameters) return Parameters();
    return options.parameters({call.kernel, call.origins, target, numerics(call.kernel)});
  };
  const auto settle = [&](const Kernel& kernel, const Parameters& preferences) {
    Decider decider;
    decider.preferences = preferences;
    if (!preferences.empty()) decide_kernel(kernel, target, numerics(kernel), decider);
    return decider.values();
  };
  const auto schedule = [&](const Kernel& kernel, const Parameters& parameters) {
    return schedule_kernel(kernel, target, numerics(kernel), parameters);
  };
  const auto memory = target.emits_c() ? host::Memory::Fixed : host::Memory::Growing;
  host::Program program = steps.run("schedule", [&] {
    return host::lower(std::move(fused), {choose, settle, schedule}, memory, weights);
  });
  program.is_on_device = target.device.has_value();
  program.is_guarded = options.guard;
  program.seeds_all = options.seeds_all;
  return program;
}

/// Refuses what the target cannot have.
void check_target(const Steps& steps, Stop last) {
  const CompileOptions& options = steps.options();
  if (options.profile && steps.variants().size() > 1)
    general_error("profiling and tuning take one variant at a time, not {}", quote(options.target));
  const Target& target = steps.variants()[0];
  for (const offload::Backend& backend : options.backends) {
    if (backend.is_for_cuda ? target.device && target.device->api == Api::Cuda : !target.device)
      continue;
    general_error("the back end {} is for {}, not for target {}", quote(backend.name),
                  backend.is_for_cuda ? "target cuda" : "CPUs", options.target);
  }
  if (!target.emits_c()) {
    if (last == Stop::Source && !target.device)
      general_error("a CPU's target has no source; try the stage llvm or asm");
  } else if (last == Stop::Bytecode || last == Stop::Llvm || last == Stop::Asm) {
    general_error("target c has no such stage; try the stage source");
  } else if (options.vm || options.profile || !options.backends.empty()) {
    general_error("target c cannot be profiled, tuned, offloaded or run by the VM");
  }
}

/// One of the stages from `Host` to `Loops`.
std::string print_program(const host::Program& program, Stop stage, bool is_profiled) {
  if (stage == Stop::Host) return to_string(program);
  return stage == Stop::Loops ? join(program.functions, "\n") : disassemble(program, is_profiled);
}

/// The whole pipeline. Gives the text of the stage `last`, or writes the artefact.
std::variant<std::string, Compiled> run_pipeline(Module module, const CompileOptions& options,
                                                 Stop last, int descriptor) {
  const Steps steps(options);
  check_target(steps, last);
  const bool emits_c = steps.variants()[0].emits_c();
  if (emits_c && last >= Stop::Host) source::require_fixed_shapes(module);
  offload::Offloader offloader(options.backends);
  module = rewrite_module(std::move(module), steps, offloader, last);
  if (last == Stop::Offload) return offloader.report();
  if (last <= Stop::Formulas) return to_string(module);

  host::Weights weights;
  std::vector<codegen::Variant> variants;
  std::string listing;
  for (const Target& target : steps.variants()) {
    if (steps.variants().size() > 1) listing += text("# {}\n", target.name);
    FusedModule fused = make_kernels(module, steps, target);
    if (last == Stop::Fused) {
      listing += to_string(fused);
      continue;
    }
    variants.push_back({target, schedule_kernels(std::move(fused), steps, target, weights)});
    if (last <= Stop::Loops)
      listing += print_program(variants.back().program, last, options.profile);
  }
  if (last <= Stop::Loops) return listing;
  const host::Program& best = variants[0].program;
  if (last == Stop::Outline) return outline_of(best);

  if (emits_c) {
    if (last == Stop::Source) return source::print_c(options.name, best);
    return steps.run("write", [&] {
      return Compiled{
          .needs = source::write_c(options.name, best, weights, options.progress, descriptor)};
    });
  }
  codegen::Library library{
      options.name,
      variants,
      describe(module, options, steps.variants(), offloader.names()),
      options.profile,
      options.vm,
      options.progress,
      last == Stop::Artefact ? offloader.build() : std::vector<offload::Linkage>(),
      {},
      weights.bytes()};
  if (const Target& target = variants[0].target; target.device.has_value()) {
    if (last == Stop::Source) return codegen::print_shaders(best, *target.device);
    if (last == Stop::Asm && target.device->api == Api::Cuda)
      return codegen::print_ptx(best, *target.device);
    library.shaders = steps.run("build-shaders", [&] {
      return codegen::build_shaders(best, *target.device, options.progress);
    });
    library.linkages.push_back({.embedded = std::string(target.device->runtime_object)});
  }
  // What the weights need, they hold.
  module = {};
  if (last == Stop::Llvm) return steps.run("generate-code", [&] { return print_llvm(library); });
  if (last == Stop::Asm) return steps.run("generate-code", [&] { return print_assembly(library); });
  Compiled compiled{options.profile ? outline_of(best) : "",
                    steps.run("generate-code", [&] { return compile_objects(library); })};
  steps.run("write",
            [&] { write_shared_library(compiled.objects, weights, options.progress, descriptor); });
  return compiled;
}

}  // namespace

std::string default_name(std::string_view stem) {
  std::string name;
  for (const char byte : stem) {
    if (!lang::continues_character(byte))
      name += is_identifier(std::string{'_', byte}) ? byte : '_';
  }
  return is_identifier(name) && name[0] != '_' && name != "tenon" ? name : "model_" + name;
}

std::vector<std::string_view> optional_passes() {
  return {"merge-common",   "recognize", "fold-batch-norms", "hoist-matmuls",
          "inline",         "binary",    "quantized",        "requantize",
          "fold-constants", "append",    "layout",           "float16-operands",
          "fuse",           "chain",     "single-rows",      "winograd",
          "fixed-point"};
}

bool has_precision(const CompileOptions& options) {
  const std::string& name = options.precision;
  if (name.empty()) return true;
  if (name != "bfloat16" && name != "float16")
    general_error("there is no precision {}; the precisions are bfloat16 and float16", quote(name));
  return std::ranges::any_of(find_variants(options.target), [&](const Target& variant) {
    return name == "float16" ? variant.device.value_or(Device()).has_tensor_cores
                             : variant.has(Instruction::DotBfloatPairs);
  });
}

Compiled compile(Module module, const CompileOptions& options, int descriptor) {
  return std::get<Compiled>(run_pipeline(std::move(module), options, Stop::Artefact, descriptor));
}

std::string show(Module module, const CompileOptions& options, std::string_view stage) {
  const auto* const found = std::ranges::find(kStageNames, stage);
  if (found == kStageNames.end())
    general_error("there is no stage {}; the stages are {}", quote(stage), join(kStageNames, ", "));
  const auto last = static_cast<Stop>(found - kStageNames.begin());
  return std::get<std::string>(run_pipeline(std::move(module), options, last, -1));
}

std::string outline(Module module, const CompileOptions& options) {
  return std::get<std::string>(run_pipeline(std::move(module), options, Stop::Outline, -1));
}

Module optimize(Module module, const CompileOptions& options) {
  if (!options.backends.empty())
    general_error("the interpreter cannot offload; use another executor");
  offload::Offloader none(options.backends);
  return rewrite_module(std::move(module), Steps(options), none, Stop::Formulas);
}

}  // namespace tenon
