// Compiles m.onnx through `tenon::Compilation`. Each argument is WORD or WORD=VALUE: first the
// options, and then the stages to run.

#include <tenon/compiler.h>

#include <iostream>
#include <optional>

namespace {

std::pair<std::string, std::string> split(const std::string& text) {
  const size_t at = text.find('=');
  return {text.substr(0, at), at == std::string::npos ? "" : text.substr(at + 1)};
}

bool set_option(tenon::Options& options, const std::string& word, const std::string& value) {
  if (word == "constant") {
    options.constants[value] = tenon::Constant::of<float>("float32", {2}, {1.5, 2});
  } else if (word == "short") {
    options.constants[value] = tenon::Constant::of<float>("float32", {2}, {1.5});
  } else if (word == "state") {
    options.state.insert(split(value));
  } else if (word == "executor") {
    options.executor = value;
  } else if (word == "precision") {
    options.precision = value;
  } else if (word == "offload") {
    options.offload = {value};
  } else if (word == "disable") {
    options.disable_passes = {value};
  } else if (word == "tuning") {
    options.tuning = value;
  } else if (word == "unroll") {
    options.parameters = {{"product", {{"unroll", std::stoi(value)}}}};
  } else if (word == "listen") {
    options.on_warning = [](const std::string& text) { std::cout << "warning: " << text << '\n'; };
    options.on_info = [](const std::string& text) { std::cout << "info: " << text << '\n'; };
  } else {
    return false;
  }
  return true;
}

void print_kernels(const tenon::Compilation& compilation) {
  for (const tenon::KernelInfo& kernel : compilation.kernels()) {
    std::cout << kernel.key << ' ' << kernel.template_name;
    for (const std::string& node : kernel.nodes) std::cout << ' ' << node;
    for (const auto& one : kernel.parameters) std::cout << ' ' << one.name << '=' << one.value;
    std::cout << '\n';
  }
}

void run_stage(tenon::Compilation& compilation, const std::string& word, const std::string& value) {
  if (word == "signature") std::cout << compilation.signature();
  if (word == "show") std::cout << compilation.show(value);
  if (word == "kernels") print_kernels(compilation);
  if (word == "expose") compilation.expose({value});
  if (word == "save") compilation.save(value);
  if (word != "values") return;
  for (const std::string& name : compilation.values()) std::cout << name << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  tenon::Options options;
  options.target = "x86-64-v2";
  std::optional<tenon::Compilation> compilation;
  try {
    for (int i = 1; i < argc; ++i) {
      const auto [word, value] = split(argv[i]);
      if (set_option(options, word, value)) continue;
      if (!compilation) compilation.emplace("m.onnx", options);
      run_stage(*compilation, word, value);
    }
  } catch (const tenon::CompileError& error) {
    std::cerr << error.what() << '\n';
    return error.kind() == tenon::CompileError::Kind::Usage ? 2 : 1;
  }
  return 0;
}
