#include "support/platform.h"

#include "support/elf.h"
#include "support/error.h"

namespace tenon {
namespace {

using enum Platform::Format;

// `cmake/runtime.cmake` builds a runtime for each, with the same triples.
// clang-format off
constexpr auto kPlatforms = std::to_array<Platform>({
    {"linux", "Linux", Elf, ".so", {".h"}, "unknown-linux-gnu", "", "", kDescriptionSection},
    // From API level 29 on, the loader has thread-local storage.
    {"android", "Android", Elf, ".so", {".h"}, "unknown-linux-android29",
     "aarch64", "aarch64,aarch64+dotprod", kDescriptionSection},
    {"macos", "macOS", MachO, ".dylib", {".h"}, "apple-macosx14.4",
     "aarch64", "aarch64+dotprod+fp16", "__TEXT,__tenon", 4'000'000'000},
    {"windows", "Windows", Coff, ".dll", {".h", ".lib"}, "pc-windows-msvc",
     "x86_64", "x86-64-v2,x86-64-v3", ".tenon", 1'900'000'000},
    {"wasm", "WebAssembly", Wasm, ".wasm", {".mjs", ".d.mts"}, "unknown-unknown",
     "wasm32", "wasm", "", 4'000'000'000},
    {"wasm+threads", "WebAssembly", Wasm, ".wasm", {".mjs", ".d.mts"}, "unknown-unknown",
     "wasm32", "wasm+threads", "", 4'000'000'000, true},
    {"c", "target c", CSource, ".c", {".h"}},
});
// clang-format on

}  // namespace

const Platform& find_platform(std::string_view name) {
  for (const Platform& platform : kPlatforms) {
    if (platform.name == name) return platform;
  }
  general_error("there is no platform {}; the platforms are linux, windows, macos and android",
                quote(name));
}

const Platform* foreign_platform_of(std::string_view file) {
  if (file.starts_with("MZ")) return &find_platform("windows");
  if (file.starts_with("\xcf\xfa\xed\xfe")) return &find_platform("macos");
  if (file.starts_with(std::string_view("\0asm", 4))) return &find_platform("wasm");
  return has_section(file, ".note.android.ident") ? &find_platform("android") : nullptr;
}

}  // namespace tenon
