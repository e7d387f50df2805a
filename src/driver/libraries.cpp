#include "driver/libraries.h"

#include "loader/checksums.h"
#include "support/elf.h"
#include "support/error.h"
#include "support/file.h"
#include "support/ranges.h"
#include "support/stable_file.h"

namespace tenon::driver {
namespace {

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

}  // namespace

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
  constexpr int64_t kPieceBytes = int64_t{64} << 20;
  const auto write = [&](int64_t offset, DType, std::string_view bytes) {
    write_at(descriptor, start + offset, bytes);
  };
  weights.for_each(progress, write, kPieceBytes);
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

}  // namespace tenon::driver
