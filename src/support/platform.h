#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace tenon {

/// The system that loads an artefact, which decides the artefact's form. Each is a row of the table
/// in `platform.cpp`.
struct Platform {
  enum class Format : uint8_t { Elf, Coff, MachO, Wasm, CSource };

  /// Whether its artefacts are libraries that Tenon cannot load. They are linked only when they are
  /// saved, since each holds the name of its own file.
  bool is_foreign() const { return name != "linux" && format != Format::CSource; }

  /// As the option `platform` gives it, or else the target that implies it.
  std::string_view name;
  /// The system's name in messages.
  std::string_view title;
  Format format;
  /// The suffix of a shared library, and those of the files that are written beside one.
  std::string_view suffix;
  std::array<std::string_view, 2> companions;
  /// What follows the architecture in LLVM's target triple.
  std::string_view triple_suffix = {};
  /// The one architecture that it has, and what the target `host` stands for. Linux has neither.
  std::string_view architecture = {};
  std::string_view default_targets = {};
  /// The section of the description, if the library has one.
  std::string_view description_section = {};
  /// The most that the format can address.
  int64_t most_weight_bytes = INT64_MAX;
  bool has_shared_memory = false;
};

/// Throws if there is none of that name.
const Platform& find_platform(std::string_view name);

/// If `file` is a library for a foreign platform, returns that.
const Platform* foreign_platform_of(std::string_view file);

}  // namespace tenon
