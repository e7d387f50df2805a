#include "driver/emitters.h"

#include "codegen/gpu/shaders.h"
#include "codegen/llvm/linker.h"
#include "loader/checksums.h"
#include "loader/header.h"
#include "loader/save.h"
#include "support/elf.h"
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

void write_shared_library(const codegen::Objects& objects, const host::Weights& weights,
                          const Progress& progress, int descriptor) {
  const int64_t padded = round_up(weights.bytes(), runtime::kSealAlignment);
  const auto link = [&](uint64_t fingerprint) {
    std::string code = codegen::link_shared_library(objects, fingerprint);
    move_section_to_end(code, kWeightsSection, padded + int64_t{sizeof(runtime::Seal)});
    return code;
  };
  // The code's symbols depend on the weights, whose place depends on the size of the code. So it is
  // linked twice.
  const std::string unnamed = link(0);
  const int64_t start = std::ssize(unnamed);
  constexpr int64_t kPieceBytes = int64_t{16} << 20;
  const auto write = [&](int64_t offset, DType, std::string_view bytes) {
    write_at(descriptor, start + offset, bytes);
  };
  weights.for_each_in_parallel(progress, write, kPieceBytes);
  StableFile::require_all_intact();
  write_at(descriptor, start + weights.bytes(), std::string(padded - weights.bytes(), '\0'));

  const Reader read = [&](int64_t offset, char* target, int64_t bytes) {
    read_at(descriptor, start + offset, target, bytes);
  };
  runtime::Seal seal{.weights = whole_checksum(read, padded),
                     .many_samples = sampled_checksum(read, padded, runtime::kManySamples),
                     .few_samples = sampled_checksum(read, padded, runtime::kFewSamples),
                     .mark = runtime::kSealMark};
  seal.fingerprint = checksum(unnamed, seal.weights);
  const std::string code = link(seal.fingerprint);
  ensure(code.size() == unnamed.size(), "the fingerprint does not move the weights");
  seal.code = code_checksum(code);
  write_at(descriptor, 0, code);
  write_at(descriptor, start + padded, {reinterpret_cast<const char*>(&seal), sizeof seal});
}

constexpr std::string_view kArchiveMark = "!<arch>\n";

/// The header of an archive's member: its name, time, owner, group, mode and size.
std::string member_head(std::string_view name, size_t bytes) {
  return text("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", name, 0, 0, 0, 644, bytes);
}

std::string big_endian(size_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

/// The archive's symbol table. The next member defines all the symbols.
std::string index_of(const std::vector<std::string>& symbols) {
  std::string names = join(symbols, "", [](const std::string& name) { return name + '\0'; });
  names.resize(round_up(std::ssize(names), 2));
  const size_t bytes = (4 * (symbols.size() + 1)) + names.size();
  std::string index = member_head("/", bytes);
  const size_t next = kArchiveMark.size() + index.size() + bytes;
  index += big_endian(symbols.size());
  for (size_t i = 0; i < symbols.size(); ++i) index += big_endian(next);
  return index + names;
}

/// Takes the weights from the shared library that was made of the same objects.
void write_static_library(const codegen::Objects& objects, int shared_library, int descriptor) {
  // Code reaches its data by offsets of 32 bits.
  constexpr int64_t kMostWeights = 2'000'000'000;
  const Bytes library = map_private_file(shared_library);
  const std::string_view weights = read_section(library.view, kWeightsSection);
  if (std::ssize(weights) > kMostWeights)
    general_error("a static library cannot have over 2 GB of weights: write a shared one");
  std::string object = codegen::link_relocatable(objects, seal_of(weights)->fingerprint);
  const std::string index = index_of(exported_symbols(object));
  move_section_to_end(object, kWeightsSection, std::ssize(weights));
  const std::string start = std::string(kArchiveMark) + index +
                            member_head("model.o/", object.size() + weights.size()) + object;
  write_at(descriptor, 0, start);
  write_at(descriptor, std::ssize(start), weights);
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
  const codegen::Library library = library_of(scheduled, settings, scheduled.offloader.build());
  Built built{scheduled.description,
              run_step(settings, "generate-code", [&] { return compile_objects(library); })};
  run_step(settings, "write", [&] {
    write_shared_library(*built.objects, scheduled.weights, settings.progress, descriptor);
  });
  return built;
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
