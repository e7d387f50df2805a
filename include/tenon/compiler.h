// Compiles a model from C++17 or later. Link with the CMake target `tenon::compiler`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)

namespace tenon {

/// Each is as the keyword of that name in Python's `tenon.compile`, with an empty string for None.
struct Options {
  /// Fixes or names dimensions of inputs, as in `{{"ids", {1, "seq"}}}`.
  std::map<std::string, std::vector<std::variant<std::int64_t, std::string>>> shapes;
  std::string target = "host";
  int opt_level = 2;
  std::string weights;
  std::string precision;
  std::string name;
};

/// Its message names the cause.
class CompileError : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    Usage,        ///< A bad option, or a file that cannot be written.
    Model,        ///< The model is invalid, or cannot be read.
    Unsupported,  ///< The model is valid, but Tenon does not handle it.
    Internal,     ///< A bug in Tenon.
  };

  CompileError(Kind kind, const std::string& message) : std::runtime_error(message), kind_(kind) {}

  Kind kind() const { return kind_; }

 private:
  Kind kind_;
};

/// Compiles an ONNX or `.tenon` file. `output` ends in `.so` or `.a`, or for the target `c` in
/// `.c`, and the header goes beside it. Each file is written whole or not at all.
void compile(const std::filesystem::path& model, const std::filesystem::path& output,
             const Options& options = {});

}  // namespace tenon

#pragma GCC visibility pop
