#include "driver/emitters.h"

#include "codegen/gpu/shaders.h"
#include "driver/libraries.h"
#include "loader/header.h"
#include "loader/save.h"

namespace tenon::driver {
namespace {

// A shared library, for a CPU or a GPU.

void check_library(const Module& /*module*/, const Settings& settings) {
  if (!settings.profile || settings.variants.size() == 1) return;
  general_error("profiling and tuning take one variant at a time, not {}",
                quote(join(settings.variants, ",", [](const Target& one) { return one.name; })));
}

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
      return codegen::build_shaders(scheduled.best(), *device, settings.progress);
    });
    library.linkages.push_back({.embedded = std::string(device->runtime_object)});
  }
  return library;
}

std::string print_library(const Scheduled& scheduled, const Settings& settings,
                          std::string_view stage) {
  const codegen::Library library = library_of(scheduled, settings);
  const auto form = stage == "llvm" ? codegen::Form::Ir : codegen::Form::Assembly;
  return run_step(settings, "generate-code",
                  [&] { return join(compile_objects(library, form).files, "\n"); });
}

std::string print_for_gpu(const Scheduled& scheduled, const Settings& settings,
                          std::string_view stage) {
  const Device& device = settings.target().device.value();
  if (stage == "source") return codegen::print_shaders(scheduled.best(), device);
  if (stage == "asm" && device.api == Api::Cuda)
    return codegen::print_ptx(scheduled.best(), device);
  return print_library(scheduled, settings, stage);
}

Built emit_library(const Scheduled& scheduled, const Settings& settings, int descriptor) {
  const codegen::Library library = library_of(scheduled, settings, scheduled.offloader.build());
  Built built{scheduled.description,
              run_step(settings, "generate-code", [&] { return compile_objects(library); })};
  run_step(settings, "write", [&] {
    write_shared_library(*built.objects, scheduled.weights, settings.progress, descriptor);
  });
  return built;
}

// C source.

void check_c(const Module& module, const Settings& settings) {
  if (settings.executor == Executor::Vm || settings.profile || !settings.backends.empty())
    general_error("target c cannot be profiled, tuned, offloaded or run by the VM");
  source::require_fixed_shapes(module);
}

std::string print_c(const Scheduled& scheduled, const Settings& settings,
                    std::string_view /*stage*/) {
  return source::print_c(settings.name, scheduled.best());
}

Built emit_c(const Scheduled& scheduled, const Settings& settings, int descriptor) {
  const source::Needs needs = run_step(settings, "write", [&] {
    return source::write_c(settings.name, scheduled.best(), scheduled.weights, settings.progress,
                           descriptor);
  });
  return {scheduled.description, {}, needs, c_source_prefix(scheduled.description, descriptor)};
}

}  // namespace

const Emitter& emitter_for(const Target& target) {
  static const Emitter kCpu{
      .memory = host::Memory::Growing,
      .trades_memory_for_speed = true,
      .appends_in_place = true,
      .missing_stages = {"source"},
      .missing_message = "a CPU's target has no source; try the stage llvm or asm",
      .check = check_library,
      .print = print_library,
      .emit = emit_library};
  static const Emitter kGpu{.memory = host::Memory::Growing,
                            .trades_memory_for_speed = true,
                            .appends_in_place = false,
                            .missing_stages = {},
                            .missing_message = "",
                            .check = check_library,
                            .print = print_for_gpu,
                            .emit = emit_library};
  static const Emitter kC{.memory = host::Memory::Fixed,
                          .trades_memory_for_speed = false,
                          .appends_in_place = true,
                          .missing_stages = {"bytecode", "llvm", "asm"},
                          .missing_message = "target c has no such stage; try the stage source",
                          .check = check_c,
                          .print = print_c,
                          .emit = emit_c};
  if (target.emits_c()) return kC;
  return target.device ? kGpu : kCpu;
}

void Built::save(int contents, const std::filesystem::path& path) const {
  const OutputKind kind = check_output(path, !objects);
  if (kind == OutputKind::Source) {
    const std::string header = c_source_header(description, prefix, needs.workspace);
    const auto source = std::make_shared<StableFile>(contents, StableFile::Writers::None);
    save_with_header(path, kind, header, [&](int descriptor) {
      // The source starts with its header's text, so that the two files may have any names.
      write_at(descriptor, 0, header + "\n");
      copy_contents(*source, descriptor, std::ssize(header) + 1);
    });
    return;
  }
  const ArtefactFile library(contents, StableFile::Writers::None);
  if (kind == OutputKind::SharedLibrary) return save_library(library, path);
  save_with_header(path, kind, library_header(library),
                   [&](int descriptor) { write_static_library(*objects, contents, descriptor); });
}

}  // namespace tenon::driver
