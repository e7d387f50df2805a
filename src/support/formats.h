#pragma once

// Tells which reader a model's file is for, and what a file is if its name was misleading.

#include <optional>
#include <string>
#include <string_view>

namespace tenon {

/// Chooses by the suffix, in any case: "language", "pytorch", "torchscript", "tflite" or "keras".
/// Any other suffix means "onnx".
std::string_view reader_of(const std::string& path);

constexpr std::string_view kLfsPointer =
    "a Git LFS pointer, and not the file that it stands for: run `git lfs pull`";

/// If `start`, the first bytes of a file, is what a failed download leaves, says what it is.
std::optional<std::string_view> bad_download(std::string_view start);

/// If the file starts like a format that `reader` does not take, says what it is. A good ONNX file
/// may start with nearly any bytes, so ask only once reading has failed.
std::optional<std::string_view> wrong_format(const std::string& path, std::string_view reader);

}  // namespace tenon
