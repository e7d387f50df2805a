#pragma once

#include <string>
#include <vector>

#include "offload/linkage.h"
#include "support/platform.h"

namespace tenon::codegen {

/// The symbol at the start of the weights. Mach-O's is one that the linker defines.
constexpr std::string_view kWeightsSymbol = "tenon.weights";
constexpr std::string_view kMachOWeightsSymbol = "\1section$start$__TENON$__weights";

/// An artefact's code, without its weights.
struct Objects {
  /// The model's name, and the functions of its C API, such as `create`.
  std::string name;
  std::vector<std::string> functions;
  Platform platform;
  std::string runtime_folder;
  std::vector<std::string> files;
  std::vector<offload::Linkage> linkages;
};

/// The name of one of `Objects::functions` in the files. No name in C is like it, and it has no
/// dot, which in a DLL's exports would refer to another DLL.
inline std::string hidden_symbol(const std::string& function) { return "tenon$" + function; }

// Each function adds the runtime, and exports the functions as `loader/symbols.h` names them.

// In ELF, the weights' section is a placeholder: see `move_section_to_end`. The fingerprint does
// not change the size of the result.

std::string link_shared_library(const Objects& objects, uint64_t fingerprint,
                                const std::string& soname = "");
/// Returns one object file, in which every global symbol starts with the name.
std::string link_relocatable(const Objects& objects, uint64_t fingerprint);

// The next two write `path`, whose last part is the name by which programs will load the library.
// `weights` is a file of the sealed weights. They pass through the linker, so that the layout is
// one that the system has often seen, and macOS's signature covers them.

/// Also writes the import library, with the suffix `.lib`.
void link_dll(const Objects& objects, uint64_t fingerprint, int weights, const std::string& path);
void link_dylib(const Objects& objects, uint64_t fingerprint, int weights, const std::string& path);

struct WasmCode {
  std::string module;
  /// The size of the memory that it imports, which has room for the weights.
  int64_t pages;
};

/// Exports each function by its `hidden_symbol`.
WasmCode link_wasm(const Objects& objects, int64_t weight_bytes);

}  // namespace tenon::codegen
