#include "driver/emitters.h"

#include "codegen/gpu/shaders.h"
#include "codegen/web/module.h"
#include "driver/libraries.h"
#include "expr/arithmetic.h"
#include "loader/header.h"
#include "loader/save.h"
#include "support/ranges.h"

namespace tenon::driver {
namespace {

codegen::Library library_of(const Scheduled& scheduled, const Settings& settings,
                            std::vector<offload::Linkage> linkages = {}) {
  codegen::Library library{settings.name,
                           scheduled.variants,
                           scheduled.description,
                           settings.profile,
                           settings.executor == Executor::Vm,
                           settings.progress,
                           std::move(linkages),
                           {},
                           scheduled.weights.bytes()};
  if (const std::optional<Device>& device = settings.target().device) {
    library.shaders = run_step(settings, "build-shaders", [&] {
      return codegen::build_shaders(scheduled.best(), settings.target(), settings.progress);
    });
    library.linkages.push_back({.embedded = std::string(device->runtime_object)});
  }
  return library;
}

/// The least that a run holds besides the weights: its inputs, outputs and arena.
int64_t least_working_bytes(const host::Routine& entry) {
  // The clamp keeps the sum from overflowing.
  const auto least = [](const Expr& bytes) {
    return std::clamp<int64_t>(bytes.bounds().low, 0, codegen::web::kMemoryBytes);
  };
  int64_t bytes = 0;
  for (const Exprs& slot : entry.slots)
    bytes += slot.empty() ? 0 : std::ranges::max(map(slot, least));
  for (const Port& port : concat(entry.inputs, entry.outputs))
    bytes += least(product(port.type.shape) * byte_size(port.type.dtype));
  return bytes;
}

void check_size(const Scheduled& scheduled, const Platform& platform) {
  const int64_t weights = scheduled.weights.bytes();
  if (weights > platform.most_weight_bytes) {
    general_error(
        "the weights take {} bytes, but a library for {} can have only {}: round them to "
        "fewer bits",
        weights, platform.title, platform.most_weight_bytes);
  }
  if (platform.format != Platform::Format::Wasm) return;
  for (const host::Routine& routine : scheduled.best().routines) {
    const int64_t bytes = codegen::web::kWeightsAddress + weights + least_working_bytes(routine);
    if (bytes < codegen::web::kMemoryBytes) continue;
    general_error(
        "a run takes at least {} bytes, but WebAssembly has 4 GiB, as its addresses have "
        "32 bits",
        bytes);
  }
}

}  // namespace

void check_target(const Module& module, const Settings& settings) {
  if (settings.profile && settings.variants.size() > 1) {
    general_error("profiling and tuning take one variant at a time, not {}",
                  quote(settings.target_names()));
  }
  if (!settings.target().emits_c()) return;
  if (settings.executor == Executor::Vm || settings.profile || !settings.backends.empty())
    general_error("target c cannot be profiled, tuned, offloaded or run by the VM");
  source::require_fixed_shapes(module);
}

void check_stage(const Target& target, std::string_view stage) {
  if (target.emits_c() && (stage == "bytecode" || stage == "llvm" || stage == "asm"))
    general_error("target c has no such stage; try the stage source");
  if (!target.emits_c() && !target.device && stage == "source")
    general_error("a CPU's target has no source; try the stage llvm or asm");
}

std::string print_code(const Scheduled& scheduled, const Settings& settings,
                       std::string_view stage) {
  if (settings.target().emits_c()) return source::print_c(settings.name, scheduled.best());
  if (const std::optional<Device>& device = settings.target().device) {
    if (stage == "source") return codegen::print_shaders(scheduled.best(), *device);
    if (stage == "asm" && device->api == Api::Cuda)
      return codegen::print_ptx(scheduled.best(), *device);
  }
  const codegen::Library library = library_of(scheduled, settings);
  const auto form = stage == "llvm" ? codegen::Form::Ir : codegen::Form::Assembly;
  return run_step(settings, "generate-code",
                  [&] { return join(compile_objects(library, form).files, "\n"); });
}

Built emit(const Scheduled& scheduled, const Settings& settings, int descriptor) {
  if (settings.target().emits_c()) {
    const source::Needs needs = run_step(settings, "write", [&] {
      return source::write_c(settings.name, scheduled.best(), scheduled.weights, settings.progress,
                             descriptor);
    });
    return {scheduled.description, {}, needs, c_source_prefix(scheduled.description, descriptor)};
  }
  check_size(scheduled, settings.target().platform);
  const codegen::Library library = library_of(scheduled, settings, scheduled.offloader.build());
  Built built{scheduled.description,
              run_step(settings, "generate-code", [&] { return compile_objects(library); })};
  run_step(settings, "write", [&] {
    write_contents(*built.objects, scheduled.weights, settings.progress, descriptor);
  });
  return built;
}

void Built::save(int contents, const std::filesystem::path& path) const {
  if (objects) return save_objects(*objects, description, contents, path);
  const std::string header = c_source_header(description, prefix, needs.workspace);
  const auto source = std::make_shared<StableFile>(contents, StableFile::Writers::None);
  save_with_companions(path, find_platform("c"), {header}, [&](int descriptor) {
    // The source starts with its header's text, so that the two files may have any names.
    write_at(descriptor, 0, header + "\n");
    copy_contents(*source, descriptor, std::ssize(header) + 1);
  });
}

}  // namespace tenon::driver
