// Compiles a model from C++17 or later. Link with the CMake target `tenon::compiler`.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#pragma GCC visibility push(default)

namespace tenon {

/// A tensor to bind to an input at compile time.
struct Constant {
  /// NumPy's name for the element type, as in "int64".
  std::string dtype;
  std::vector<std::int64_t> shape;
  /// The elements, in row-major order.
  std::string bytes;

  template <typename T>
  static Constant of(std::string dtype, std::vector<std::int64_t> shape,
                     const std::vector<T>& elements) {
    const auto* start = reinterpret_cast<const char*>(elements.data());
    return {std::move(dtype), std::move(shape), {start, start + (elements.size() * sizeof(T))}};
  }
};

/// Each option means what the keyword of that name does in Python's `tenon.compile`. An empty
/// string stands for None.
struct Options {
  /// Fixes or names dimensions of inputs, as in `{{"ids", {1, "seq"}}}`.
  std::map<std::string, std::vector<std::variant<std::int64_t, std::string>>> shapes;
  std::string target = "host";
  int opt_level = 2;
  std::string weights;
  std::string precision;
  std::string name;
  std::map<std::string, Constant> constants = {};
  std::string executor = "aot";
  std::map<std::string, std::string> state = {};
  std::vector<std::string> offload = {};
  std::filesystem::path tuning = {};
  std::map<std::string, std::map<std::string, std::int64_t>> parameters = {};
  std::vector<std::string> disable_passes = {};

  /// Receives what Python gives as warnings. If it is not set, a precision that the target lacks is
  /// an error, and warnings about a tuning log go to standard error.
  std::function<void(const std::string&)> on_warning = {};
  /// Receives what Python logs: how many kernels a tuning log has matched.
  std::function<void(const std::string&)> on_info = {};

  std::map<std::string, std::int64_t> typical = {};
  std::string padding = {};
  std::string platform = "linux";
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

/// A distinct kernel of a model, with the parameters that it is built with.
struct KernelInfo {
  struct Parameter {
    std::string name;
    std::int64_t value;
    /// The legal values, given the parameters before this one.
    std::vector<std::int64_t> choices;
  };

  std::string key;
  std::string template_name;
  /// The names of the model's nodes that the kernel computes.
  std::vector<std::string> nodes;
  std::vector<Parameter> parameters;
};

/// A model that has been read, and the stages of compiling it. Any member may throw `CompileError`.
class Compilation {
 public:
  /// Reads an ONNX or `.tenon` file.
  explicit Compilation(const std::filesystem::path& model, const Options& options = {});
  Compilation(Compilation&& other) noexcept;
  Compilation& operator=(Compilation&& other) noexcept;
  ~Compilation();

  /// Returns the inputs and outputs as JSON, in the form of an artefact's description.
  std::string signature() const;
  /// Returns the listing that `tenon show` prints for a stage, such as "graph" or "loops".
  std::string show(const std::string& stage) const;
  std::vector<KernelInfo> kernels() const;

  /// Returns the names of the intermediate tensors, in the order that they are computed.
  std::vector<std::string> values() const;
  /// Makes those tensors outputs too, after the model's own.
  void expose(const std::vector<std::string>& values);

  /// Generates the code. `save` does so itself if it has not been done since the last `expose`.
  void build();
  /// Writes `output`, which has the suffix of the platform or the target, such as `.so`, `.a` or
  /// `.c`, and the header beside it. Each file is written whole or not at all.
  void save(const std::filesystem::path& output);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The same as `Compilation(model, options).save(output)`.
void compile(const std::filesystem::path& model, const std::filesystem::path& output,
             const Options& options = {});

}  // namespace tenon

#pragma GCC visibility pop
