#include "driver/pipeline.h"

#include <array>

#include "codegen/llvm/backend.h"
#include "driver/description.h"
#include "driver/outline.h"
#include "graph/printer.h"
#include "graph/rewrite.h"
#include "graph/verifier.h"
#include "host/bytecode.h"
#include "host/lower.h"
#include "kernel/chain.h"
#include "kernel/single_rows.h"
#include "offload/offload.h"
#include "passes/editor.h"
#include "passes/passes.h"
#include "support/elf.h"
#include "support/error.h"
#include "support/file.h"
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
  Outline,
  Artefact
};

constexpr auto kStageNames = std::to_array<std::string_view>(
    {"graph", "offload", "formulas", "fused", "host", "bytecode", "loops", "llvm", "asm"});

/// Runs the steps of one compilation, and takes the blame for their bugs.
class Steps {
 public:
  explicit Steps(const CompileOptions& options) : options_(options) {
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

  bool is_on(std::string_view pass) const {
    ensure(contains(optional_passes(), pass), "an optional pass is listed");
    return options_.opt_level > 0 && !contains(options_.disabled_passes, pass);
  }

  template <typename Step>
  auto run(std::string_view name, const Step& step) const {
    options_.progress(name, 0, 1);
    try {
      return step();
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
};

/// For quantised and binarised models. Any other gains no values, and so is not inlined again.
void lower_narrow_products(Module& module, const Steps& steps) {
  Derivations derivations;
  const auto lower = [&](std::string_view name, const auto& pass) {
    steps.optionally(name, module, [&](Graph graph) {
      const size_t values = graph.types.size();
      graph = pass(std::move(graph), derivations);
      if (graph.types.size() == values || !steps.is_on("inline")) return graph;
      return inline_formulas(remove_dead_code(std::move(graph)));
    });
  };
  lower("binary", lower_binary_products);
  lower("quantized", lower_quantized_products);
  steps.optionally("requantize", module,
                   [&](Graph graph) { return fold_requantization(std::move(graph), derivations); });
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
  steps.always("import", module, [](Graph same) { return same; });
  // Merging comes first, since a pattern that names a value twice must meet one value.
  steps.optionally("merge-common", module, merge_common_nodes);
  steps.optionally("recognize", module, recognize_composites);
  steps.optionally("fold-batch-norms", module, fold_batch_norms);
  if (last == Stop::Graph) return module;

  if (!steps.options().backends.empty())
    steps.always("offload", module, [&](Graph graph) { return offloader.run(std::move(graph)); });
  if (last == Stop::Offload) return module;

  steps.optionally("batch-turns", module, batch_turns);

  steps.always("expand", module, expand_operators);
  for (Entry& entry : module.entries) entry.graph = separate_outputs(std::move(entry.graph));
  // Inlining comes before folding, so that a weight's transposes are never computed.
  steps.optionally("inline", module, inline_formulas);
  lower_narrow_products(module, steps);
  steps.optionally("fold-constants", module, fold_constants);
  if (const std::string& name = steps.options().weights; !name.empty()) {
    const WeightFormat format = find_weight_format(name);
    Derivations derivations;
    steps.always("weights", module, [&](Graph graph) {
      return compress_weights(std::move(graph), format, derivations);
    });
  }
  if (last > Stop::Formulas && !steps.options().state.empty() && steps.is_on("append"))
    steps.run("append", [&] { add_entries_for_sessions(module, steps.options()); });
  steps.optionally("layout", module, assign_layouts);
  return module;
}

FusedModule make_kernels(Module module, const Steps& steps, const Target& target) {
  FusedModule result{{}, module.entries.size()};
  const auto add = [&](const std::string& name, Graph& graph) {
    FusedGraph fused =
        steps.run("fuse", [&] { return fuse(std::move(graph), steps.is_on("fuse")); });
    if (steps.is_on("chain")) steps.run("chain", [&] { chain_kernels(fused, target); });
    if (steps.is_on("single-rows"))
      steps.run("single-rows", [&] { specialize_single_rows(fused); });
    result.members.push_back({name, std::move(fused)});
  };
  for (Entry& entry : module.entries) add(entry.name, entry.graph);
  for (Function& function : module.functions) add(function.name, function.graph);
  return result;
}

/// The whole pipeline. Returns the text of the stage `last`, or writes the artefact.
std::string run_pipeline(Module module, const CompileOptions& options, Stop last, int descriptor) {
  const Steps steps(options);
  const Target target = find_target(options.target);
  offload::Offloader offloader(options.backends);
  module = rewrite_module(std::move(module), steps, offloader, last);
  if (last == Stop::Offload) return offloader.report();
  if (last <= Stop::Formulas) return to_string(module);

  const std::string description = describe(module, options, target, offloader.names());
  FusedModule fused = make_kernels(std::move(module), steps, target);
  if (last == Stop::Fused) return to_string(fused);

  const Liberties liberties{options.opt_level > 1 && steps.is_on("winograd"),
                            options.precision == "bfloat16",
                            options.opt_level > 1 && steps.is_on("fixed-point")};
  const host::Lowered lowered = steps.run("schedule", [&] {
    const auto choose = [&](const KernelCall& call) {
      if (!options.parameters) return Parameters();
      return options.parameters({call.kernel, call.origins, target, liberties});
    };
    const auto schedule = [&](const Kernel& kernel, const Parameters& parameters) {
      return schedule_for_cpu(kernel, target, liberties, parameters);
    };
    return host::lower(std::move(fused), {choose, schedule});
  });
  if (last == Stop::Host) return to_string(lowered.program);
  if (last == Stop::Bytecode) return disassemble(lowered.program, options.profile);
  if (last == Stop::Outline) return outline_of(lowered.program);
  if (last == Stop::Loops) return join(lowered.program.functions, "\n");

  const codegen::Library library{
      options.name,
      lowered.program,
      target,
      description,
      options.profile,
      options.vm,
      options.progress,
      last == Stop::Artefact ? offloader.build() : std::vector<offload::Linkage>()};
  std::string code = steps.run("generate-code", [&] {
    if (last == Stop::Llvm) return codegen::print_llvm(library);
    return last == Stop::Asm ? codegen::print_assembly(library) : codegen::link_library(library);
  });
  if (last != Stop::Artefact) return code;

  steps.run("write", [&] {
    // A segment cannot be empty, so the last byte is a spare.
    move_section_to_end(code, kWeightsSection, lowered.weights.bytes() + 1);
    write_at(descriptor, 0, code);
    lowered.weights.write(descriptor, std::ssize(code), options.progress);
    write_at(descriptor, std::ssize(code) + lowered.weights.bytes(), "\n");
  });
  return options.profile ? outline_of(lowered.program) : "";
}

}  // namespace

std::vector<std::string_view> optional_passes() {
  return {"merge-common", "recognize",   "fold-batch-norms", "batch-turns", "inline", "binary",
          "quantized",    "requantize",  "fold-constants",   "append",      "layout", "fuse",
          "chain",        "single-rows", "winograd",         "fixed-point"};
}

bool has_precision(const CompileOptions& options) {
  const std::string& name = options.precision;
  if (name == "bfloat16") return find_target(options.target).has(Instruction::DotBfloatPairs);
  if (!name.empty() && name != "float16")
    general_error("there is no precision {}; the precisions are bfloat16 and float16", quote(name));
  return name.empty();
}

std::string compile(Module module, const CompileOptions& options, int descriptor) {
  return run_pipeline(std::move(module), options, Stop::Artefact, descriptor);
}

std::string show(Module module, const CompileOptions& options, std::string_view stage) {
  const auto* const found = std::ranges::find(kStageNames, stage);
  if (found == kStageNames.end())
    general_error("there is no stage {}; the stages are {}", quote(stage), join(kStageNames, ", "));
  return run_pipeline(std::move(module), options, static_cast<Stop>(found - kStageNames.begin()),
                      -1);
}

std::string outline(Module module, const CompileOptions& options) {
  return run_pipeline(std::move(module), options, Stop::Outline, -1);
}

Module optimize(Module module, const CompileOptions& options) {
  if (!options.backends.empty())
    general_error("the interpreter cannot offload; use another executor");
  offload::Offloader none(options.backends);
  return rewrite_module(std::move(module), Steps(options), none, Stop::Formulas);
}

}  // namespace tenon
