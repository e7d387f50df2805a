#include "support/embedded.h"

#include <algorithm>
#include <array>

#include "support/error.h"

// The build lists the files, and puts them on the assembler's search path.
#define TENON_FILE(symbol, path)                                                     \
  __asm__(".pushsection .rodata\n" #symbol "_begin:\n.incbin \"" path "\"\n" #symbol \
          "_end:\n.popsection");                                                     \
  extern "C" __attribute__((visibility("hidden"))) const char symbol##_begin[], symbol##_end[];
#include "embedded_files.inc"
#undef TENON_FILE

namespace tenon {
namespace {

struct File {
  std::string_view path;
  const char* begin;
  const char* end;
};

constexpr auto kFiles = std::to_array<File>({
#define TENON_FILE(symbol, path) {path, symbol##_begin, symbol##_end},
#include "embedded_files.inc"
});

}  // namespace

std::string_view embedded_file(std::string_view folder, std::string_view name) {
  const std::string wanted = text("{}/{}", folder, name);
  for (const File& file : kFiles) {
    if (file.path == wanted) return {file.begin, file.end};
  }
  internal_error("{} is not embedded", wanted);
}

bool is_embedded(std::string_view folder, std::string_view name) {
  return std::ranges::find(kFiles, text("{}/{}", folder, name), &File::path) != kFiles.end();
}

std::vector<std::string_view> embedded_files(std::string_view folder) {
  std::vector<std::string_view> found;
  for (const File& file : kFiles) {
    if (file.path.starts_with(text("{}/", folder))) found.emplace_back(file.begin, file.end);
  }
  return found;
}

}  // namespace tenon
