#include "driver/libraries.h"

#include "support/elf.h"
#include "support/error.h"
#include "support/file.h"
#include "support/ranges.h"

namespace tenon {
namespace {

constexpr std::string_view kArchiveMark = "!<arch>\n";

/// A member's name, time, owner, group, mode and size.
std::string member_head(std::string_view name, size_t bytes) {
  return text("{:<16}{:<12}{:<6}{:<6}{:<8}{:<10}`\n", name, 0, 0, 0, 644, bytes);
}

std::string big_endian(size_t number) {
  std::string bytes;
  for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(number >> shift);
  return bytes;
}

/// The member by which a linker finds symbols, all of which the next member defines.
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
  std::string code = codegen::link_shared_library(objects);
  // A segment cannot be empty, so the last byte is a spare.
  move_section_to_end(code, kWeightsSection, weights.bytes() + 1);
  write_at(descriptor, 0, code);
  constexpr int64_t kPieceBytes = int64_t{64} << 20;
  const auto write = [&](int64_t offset, DType, std::string_view bytes) {
    write_at(descriptor, std::ssize(code) + offset, bytes);
  };
  weights.for_each(progress, write, kPieceBytes);
  write_at(descriptor, std::ssize(code) + weights.bytes(), "\n");
}

void write_static_library(const codegen::Objects& objects, int shared_library, int descriptor) {
  // Code reaches its data by offsets of 32 bits.
  constexpr int64_t kMostWeights = 2'000'000'000;
  const Bytes library = map_file(shared_library);
  const std::string_view weights = read_section(library.view, kWeightsSection);
  if (std::ssize(weights) > kMostWeights)
    general_error("a static library cannot have over 2 GB of weights: write a shared one");
  std::string object = codegen::link_relocatable(objects);
  const std::string index = index_of(exported_symbols(object));
  move_section_to_end(object, kWeightsSection, std::ssize(weights));
  const std::string start = std::string(kArchiveMark) + index +
                            member_head("model.o/", object.size() + weights.size()) + object;
  write_at(descriptor, 0, start);
  write_at(descriptor, std::ssize(start), weights);
  if (weights.size() % 2 != 0) write_at(descriptor, std::ssize(start) + std::ssize(weights), "\n");
}

}  // namespace tenon
