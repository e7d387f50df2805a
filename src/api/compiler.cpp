#include "tenon/compiler.h"

#include "driver/compilation.h"
#include "driver/expose.h"
#include "driver/read.h"
#include "support/error_context.h"
#include "support/file.h"
#include "support/ranges.h"

namespace tenon {
namespace {

using Path = std::filesystem::path;

CompileError::Kind public_kind(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Model: return CompileError::Kind::Model;
    case ErrorKind::Unsupported: return CompileError::Kind::Unsupported;
    case ErrorKind::Internal: return CompileError::Kind::Internal;
    default: return CompileError::Kind::Usage;
  }
}

/// Runs `work` as a job, and turns its errors into the public class.
void run(const std::function<void()>& work) try {
  run_job("compiling the model", {}, work);
} catch (const Error& error) {
  throw CompileError(public_kind(error.kind()), error.what());
}

template <typename Work>
auto result_of(const Work& work) {
  std::invoke_result_t<Work> result;
  run([&] { result = work(); });
  return result;
}

}  // namespace

struct Compilation::State {
  driver::Compilation compilation;
  std::optional<driver::Built> built = {};
  /// The file in memory that `built` was written to.
  Descriptor contents = {};
};

Compilation::Compilation(const Path& model, const Options& options) {
  run([&] {
    driver::Settings settings(options, model);
    Module module =
        with_context(model.string(), [&] { return driver::read_model(model, settings.bindings); });
    state_ = std::make_unique<State>(State{{std::move(module), std::move(settings)}});
  });
}

Compilation::Compilation(Compilation&& other) noexcept = default;
Compilation& Compilation::operator=(Compilation&& other) noexcept = default;
Compilation::~Compilation() = default;

std::string Compilation::signature() const {
  return result_of([&] { return state_->compilation.signature(); });
}

std::string Compilation::show(const std::string& stage) const {
  return result_of([&] { return state_->compilation.show(stage); });
}

std::vector<KernelInfo> Compilation::kernels() const {
  return result_of([&] { return state_->compilation.kernels(); });
}

std::vector<std::string> Compilation::values() const {
  return result_of([&] {
    return map(driver::list_values(state_->compilation.graph(), {}), &driver::ValueInfo::name);
  });
}

void Compilation::expose(const std::vector<std::string>& values) {
  run([&] { driver::expose_values(state_->compilation.graph(), values); });
  state_->built.reset();
}

void Compilation::build() {
  if (state_->built) return;
  run([&] {
    state_->contents = memory_file();
    state_->built = state_->compilation.build(state_->contents.get());
  });
}

void Compilation::save(const Path& output) {
  run([&] { state_->compilation.check_output(output); });
  build();
  run([&] { state_->built->save(state_->contents.get(), output); });
}

void compile(const Path& model, const Path& output, const Options& options) {
  Compilation(model, options).save(output);
}

}  // namespace tenon
