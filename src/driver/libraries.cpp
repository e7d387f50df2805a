#include "driver/libraries.h"

#include "codegen/web/module.h"
#include "loader/checksums.h"
#include "loader/header.h"
#include "loader/save.h"
#include "loader/symbols.h"
#include "support/elf.h"
#include "support/embedded.h"
#include "support/error_context.h"
#include "support/ranges.h"
#include "support/temporary_path.h"

namespace tenon::driver {
namespace {

using codegen::Objects;
using Format = Platform::Format;
using Path = std::filesystem::path;

/// Writes the weights at `start`, and zeros up to `padded` bytes. The seal lacks what it says of
/// the code.
runtime::Seal write_weights(const host::Weights& weights, int64_t padded, const Progress& progress,
                            int descriptor, int64_t start) {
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
  return {.weights = whole_checksum(read, padded),
          .many_samples = sampled_checksum(read, padded, runtime::kManySamples),
          .few_samples = sampled_checksum(read, padded, runtime::kFewSamples),
          .mark = runtime::kSealMark};
}

/// Returns an ELF library up to its sealed weights.
std::string elf_head(const Objects& objects, uint64_t fingerprint, int64_t sealed_bytes,
                     const std::string& soname = "") {
  std::string code = codegen::link_shared_library(objects, fingerprint, soname);
  move_section_to_end(code, kWeightsSection, sealed_bytes);
  return code;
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

/// A linked model, and its sealed weights.
struct Parts {
  uint64_t fingerprint() const { return seal_of(weights).value().fingerprint; }
  std::string header() const {
    return library_header(description, unique_prefix(objects.name, fingerprint()));
  }
  /// Saves a file that is `head`, and then the weights.
  void save(const Path& path, const std::string& head,
            const std::vector<std::string>& companions) const {
    save_with_companions(path, objects.platform, companions, [&](int descriptor) {
      write_at(descriptor, 0, head);
      write_at(descriptor, std::ssize(head), weights);
    });
  }

  const Objects& objects;
  const std::string& description;
  std::string_view weights;
};

void save_static_library(const Parts& parts, const Path& path) {
  // Code reaches its data by offsets of 32 bits.
  constexpr int64_t kMostWeights = 2'000'000'000;
  if (std::ssize(parts.weights) > kMostWeights)
    general_error("a static library cannot have over 2 GB of weights: write a shared one");
  std::string object = codegen::link_relocatable(parts.objects, parts.fingerprint());
  const std::string index = index_of(exported_symbols(object));
  move_section_to_end(object, kWeightsSection, std::ssize(parts.weights));
  const std::string member = member_head("model.o/", object.size() + parts.weights.size());
  parts.save(path, std::string(kArchiveMark) + index + member + object, {parts.header()});
}

void save_wasm(const Parts& parts, const Path& path) {
  const int64_t bytes = std::ssize(parts.weights);
  const auto [code, pages] = codegen::link_wasm(parts.objects, bytes);
  const codegen::web::Memory memory{pages, parts.objects.platform.has_shared_memory, bytes};
  parts.save(path, codegen::web::module_head(parts.description, code, memory),
             {codegen::web::es_module(parts.description, path.filename()),
              codegen::web::type_declarations(parts.description)});
}

/// These linkers take the library's name from that of their output, so they write to a folder.
void save_dll_or_dylib(const Parts& parts, int weights, const Path& path) {
  const Platform& platform = parts.objects.platform;
  const TemporaryPath folder(absolute(path).parent_path());
  if (std::error_code failure; !create_directory(folder.get(), failure))
    general_error("cannot write {}: {}", path.string(), failure.message());
  const Path linked = folder.get() / path.filename();
  const bool is_dll = platform.format == Format::Coff;
  with_context("cannot write " + path.string(), [&] {
    (is_dll ? codegen::link_dll : codegen::link_dylib)(parts.objects, parts.fingerprint(), weights,
                                                       linked);
  });
  std::vector companions{parts.header()};
  if (is_dll) companions.emplace_back(map_file(companions_of(linked, platform)[1]).view);
  const Bytes library = map_file(linked);
  save_with_companions(path, platform, companions,
                       [&](int descriptor) { write_at(descriptor, 0, library.view); });
}

}  // namespace

void write_contents(const Objects& objects, const host::Weights& weights, const Progress& progress,
                    int descriptor) {
  const int64_t padded = round_up(weights.bytes(), runtime::kSealAlignment);
  const int64_t sealed = padded + int64_t{sizeof(runtime::Seal)};
  const bool is_foreign = objects.platform.is_foreign();
  // The code's symbols depend on the weights, whose place depends on the size of the code. So it is
  // linked twice.
  const std::string unnamed = is_foreign ? "" : elf_head(objects, 0, sealed);
  const int64_t start = std::ssize(unnamed);
  runtime::Seal seal = write_weights(weights, padded, progress, descriptor, start);
  seal.fingerprint = checksum(is_foreign ? join(objects.files, "") : unnamed, seal.weights);
  if (!is_foreign) {
    const std::string code = elf_head(objects, seal.fingerprint, sealed);
    ensure(code.size() == unnamed.size(), "the fingerprint does not move the weights");
    seal.code = code_checksum(code);
    write_at(descriptor, 0, code);
  }
  write_at(descriptor, start + padded, {reinterpret_cast<const char*>(&seal), sizeof seal});
}

void save_objects(const Objects& objects, const std::string& description, int contents,
                  const Path& path) {
  const Platform& platform = objects.platform;
  const bool is_static = check_output(path, platform) == OutputKind::StaticLibrary;
  if (!is_static && !platform.is_foreign())
    return save_library(ArtefactFile(contents, StableFile::Writers::None), path);
  if (!is_static && is_embedded(objects.runtime_folder + "/stubs", path.filename().string()))
    general_error("cannot write {}: {} has a library of that name", path.string(), platform.title);
  const Bytes file = map_private_file(contents);
  const Parts parts{objects, description,
                    platform.is_foreign() ? file.view : read_section(file.view, kWeightsSection)};
  if (is_static) return save_static_library(parts, path);
  if (platform.format == Format::Wasm) return save_wasm(parts, path);
  if (platform.format != Format::Elf) return save_dll_or_dylib(parts, contents, path);
  parts.save(path,
             elf_head(objects, parts.fingerprint(), std::ssize(parts.weights), path.filename()),
             {parts.header()});
}

}  // namespace tenon::driver
