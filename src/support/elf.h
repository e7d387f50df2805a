#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tenon {

/// The section of an artefact that holds its description, as JSON.
constexpr std::string_view kDescriptionSection = ".tenon.description";
/// The section of an artefact that holds its weights: the last segment, and the end of the file.
constexpr std::string_view kWeightsSection = ".tenon.weights";
/// The largest page of any target, to which the weights are aligned.
constexpr int64_t kLargestPage = 65536;

/// False for a file of another format.
bool has_section(std::string_view file, std::string_view name);
/// Returns a section of a 64-bit ELF file, after checking that the file is not truncated.
std::string_view read_section(std::string_view file, std::string_view name);

/// A section's offset in its file, and its address relative to the library's base.
struct Placement {
  int64_t offset;
  int64_t address;
  int64_t bytes;
};

/// Locates the section `name`, which must start a loadable segment.
Placement find_segment(std::string_view file, std::string_view name);

/// The loaded sections of code, data and relocations, without the weights. `strip` and `patchelf`
/// may move these sections, but do not change their contents.
std::vector<std::string_view> code_sections(std::string_view file);

/// Points the section `name` at `size` bytes that the caller then appends, and pads the file up to
/// their start. If the file has segments, the section must be alone in the last.
void move_section_to_end(std::string& file, std::string_view name, int64_t size);

// The functions below take a relocatable object file.

/// Hides each global symbol that the file defines, except those in `exported`, and renames it to
/// `prefix.name`. So files with different prefixes share only their exported symbols.
void prefix_symbols(std::string& file, const std::string& prefix,
                    const std::vector<std::string>& exported);
/// Makes these symbols weak, so that other files may define them too.
void weaken_symbols(std::string& file, const std::vector<std::string>& names);
/// The global symbols that the file defines with default visibility.
std::vector<std::string> exported_symbols(std::string_view file);

}  // namespace tenon
