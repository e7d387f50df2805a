#include "driver/compilation.h"

#include <array>
#include <set>

#include "driver/read.h"
#include "graph/printer.h"
#include "host/bytecode.h"
#include "loader/save.h"
#include "support/atomic_file.h"
#include "support/error_context.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

constexpr auto kStages =
    std::to_array<std::string_view>({"graph", "offload", "formulas", "fused", "host", "bytecode",
                                     "loops", "llvm", "asm", "source"});

/// Joins a listing for each variant, with its name before it if there are several.
std::string for_each_variant(const Variants& variants,
                             const std::function<std::string(size_t)>& print) {
  std::string listing;
  for (size_t i = 0; i < variants.size(); ++i)
    listing += (variants.size() > 1 ? text("# {}\n", variants[i].name) : "") + print(i);
  return listing;
}

bool has_bytes(const Graph& graph) {
  const auto is_bytes = [](const TensorType& type) {
    return is_integer(type.dtype) && byte_size(type.dtype) == 1;
  };
  return std::ranges::any_of(graph.types, is_bytes) ||
         std::ranges::any_of(graph.nodes, [](const Node& node) {
           return std::ranges::any_of(node.bodies, [](const auto& one) { return has_bytes(*one); });
         });
}

/// Refuses a typical value for a size that no input has, which is probably misspelt.
void check_typical(const Module& module, const Bindings& bindings) {
  std::set<std::string> names;
  for (const Entry& entry : module.entries) {
    for (const Port& input : entry.graph.inputs) {
      for (const Expr& symbol : variables_in(input.type.shape)) names.insert(symbol.name());
    }
  }
  for (const auto& [name, value] : bindings.typical) {
    if (names.contains(name)) continue;
    throw Error(ErrorKind::Input, "the model has no symbolic size {}; it has {}", quote(name),
                names.empty() ? "none" : join(names, ", "));
  }
}

}  // namespace

Compilation::Compilation(Module module, Settings settings)
    : module_(std::move(module)), settings_(std::move(settings)) {
  if (module_.language) settings_.expect_language();
  check_state(module_, settings_.state);
  check_typical(module_, settings_.bindings);
  if (!module_.language &&
      std::ranges::any_of(module_.graphs(), [](const Graph* one) { return has_bytes(*one); }))
    settings_.expect_bytes();
}

Module Compilation::lower(offload::Offloader& offloader, bool for_sessions) const {
  Module module = simplify_graphs(module_, settings_);
  module = offload_regions(std::move(module), settings_, offloader);
  return lower_to_formulas(std::move(module), settings_, for_sessions);
}

Scheduled Compilation::schedule(bool lists_tasks) const {
  check_target(module_, settings_);
  Scheduled result{offload::Offloader(settings_.backends)};
  const Module module = lower(result.offloader, true);
  result.description = describe(module, settings_, result.offloader.names());

  // Keys take time to compute, so a build that takes the defaults has no chooser.
  const bool chooses =
      lists_tasks || settings_.plan || settings_.log || !settings_.parameters.empty();
  Chooser chooser(settings_);
  for (const Target& target : settings_.variants) {
    FusedModule fused = fuse_kernels(module, settings_, target);
    result.variants.push_back(
        {target, schedule_kernels(std::move(fused), settings_, target, result.weights,
                                  chooses ? &chooser : nullptr)});
  }
  result.tasks = std::move(chooser).finish();
  return result;
}

Built Compilation::build(int descriptor) const {
  if (settings_.executor == Executor::Interpreter)
    general_error("the interpreter has no artefact; use the executor aot");
  const Scheduled scheduled = schedule();
  Built built = emit(scheduled, settings_, descriptor);
  if (settings_.profile) built.call_graph = call_graph_of(scheduled.best());
  built.keys = map(scheduled.tasks, &Task::key);
  return built;
}

std::string Compilation::show(std::string_view stage) const {
  if (!contains(kStages, stage))
    general_error("there is no stage {}; the stages are {}", quote(stage), join(kStages, ", "));
  check_stage(settings_.target(), stage);

  const Variants& variants = settings_.variants;
  offload::Offloader offloader(settings_.backends);
  if (stage == "graph") return to_string(simplify_graphs(module_, settings_));
  if (stage == "offload") {
    offload_regions(simplify_graphs(module_, settings_), settings_, offloader);
    return offloader.report();
  }
  if (stage == "formulas") return to_string(formulas());
  if (stage == "fused") {
    const Module module = lower(offloader, true);
    return for_each_variant(variants, [&](size_t i) {
      return to_string(fuse_kernels(module, settings_, variants[i]));
    });
  }
  const Scheduled scheduled = schedule();
  if (stage == "llvm" || stage == "asm" || stage == "source")
    return print_code(scheduled, settings_, stage);
  return for_each_variant(variants, [&](size_t i) {
    const host::Program& program = scheduled.variants[i].program;
    if (stage == "host") return to_string(program);
    return stage == "loops" ? join(program.functions, "\n")
                            : disassemble(program, settings_.profile);
  });
}

Module Compilation::formulas() const {
  offload::Offloader offloader(settings_.backends);
  return lower(offloader, false);
}

std::vector<KernelInfo> Compilation::kernels() const {
  std::vector<KernelInfo> kernels;
  std::map<std::pair<std::string, Parameters>, size_t> positions;
  for (const Task& task : tasks()) {
    Decider decider(task.parameters, true);
    const std::string template_name = task.decide(decider);
    const auto [position, is_new] =
        positions.try_emplace({task.key, decider.values()}, kernels.size());
    if (is_new) {
      kernels.push_back(
          {task.key, template_name, {}, map(decider.decisions, [](const Decision& one) {
             return KernelInfo::Parameter{one.name, one.value, one.choices};
           })});
    }
    std::vector<std::string>& nodes = kernels[position->second].nodes;
    for (const std::string& name : names_in(task.origins)) {
      if (!contains(nodes, name)) nodes.push_back(name);
    }
  }
  return kernels;
}

void Compilation::check_output(const std::filesystem::path& path) const {
  const Platform& platform = settings_.target().platform;
  tenon::check_output(path, platform);
  with_context("cannot write " + path.string(), [&] { AtomicFile(path, 0).close(); });
  for (const std::filesystem::path& output : concat(companions_of(path, platform), {path})) {
    std::error_code ignored;
    if (!exists(output, ignored)) continue;
    std::vector<std::string> sources{settings_.model, settings_.log ? settings_.log->path : ""};
    for (const auto& [name, file] : external_files(settings_.model)) sources.push_back(file);
    if (std::ranges::any_of(
            sources, [&](const std::string& one) { return equivalent(output, one, ignored); }))
      general_error("cannot write {}: the model is read from that file", output.string());
  }
}

}  // namespace tenon::driver
