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

/// The contents of a section of a 64-bit ELF file. Checks that the whole file is there.
std::string_view read_section(std::string_view file, std::string_view name);

/// Where a section is in its file, and in memory from the start of the library.
struct Placement {
  int64_t offset;
  int64_t address;
  int64_t bytes;
};

/// Of a section that starts a segment.
Placement find_segment(std::string_view file, std::string_view name);

/// The sections of code, data and relocations that are loaded, other than the weights. `strip` and
/// `patchelf` may move them, but leave their contents alone.
std::vector<std::string_view> code_sections(std::string_view file);

/// Makes the section `name`, which is alone in the last segment if there are any, stand for `size`
/// bytes that the caller appends to the file. Pads the file up to where they start.
void move_section_to_end(std::string& file, std::string_view name, int64_t size);

// For an object file.

/// Hides each global symbol that it defines, other than those of `exported`, and puts `prefix` and
/// a dot before its name. So files with different prefixes have no other symbol in common.
void prefix_symbols(std::string& file, const std::string& prefix,
                    const std::vector<std::string>& exported);
/// Lets other files define these symbols too.
void weaken_symbols(std::string& file, const std::vector<std::string>& names);
/// Those that it defines and does not hide.
std::vector<std::string> exported_symbols(std::string_view file);

}  // namespace tenon
