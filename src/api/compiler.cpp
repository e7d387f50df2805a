#include "tenon/compiler.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include "api/draft.h"
#include "driver/description.h"
#include "driver/libraries.h"
#include "import/onnx/import.h"
#include "lang/elaborate.h"
#include "lang/parser.h"
#include "loader/header.h"
#include "support/error.h"

namespace tenon {
namespace {

using Path = std::filesystem::path;

Bytes map_model(const Path& model) {
  try {
    return map_file(model);
  } catch (const Error& error) {
    model_error("{}", error.what());
  }
}

Module read_model(const Path& model, const Bindings& bindings) {
  try {
    const Bytes file = map_model(model);
    if (model.extension() != ".tenon") return module_of(onnx::import_model(file, model, bindings));
    return lang::elaborate(*lang::parse({std::string(file.view)}, {model}), bindings);
  } catch (const Error& error) {
    throw error.within(model.string());
  }
}

CompileOptions options_for(const Path& model, const Options& options) {
  CompileOptions own{
      .name = options.name.empty() ? default_name(model.stem().string()) : options.name,
      .target = options.target,
      .opt_level = options.opt_level,
      .weights = options.weights,
      .precision = options.precision};
  if (!has_precision(own))
    general_error("target {} has no instruction to multiply in {}", own.target, own.precision);
  return own;
}

/// The work is done in memory, so that a process that ends meanwhile leaves no draft.
void write_files(Module module, const CompileOptions& options, const Path& output) {
  const Levels levels = find_levels(options.target);
  const bool is_source = levels[0].is_portable();
  const bool is_shared = output.extension() == ".so";
  if (is_source ? output.extension() != ".c" : !is_shared && output.extension() != ".a") {
    general_error("cannot write {}: target {} needs the suffix {}", output.string(), options.target,
                  is_source ? ".c" : ".so or .a");
  }
  const Path beside = Path(output).replace_extension(".h");
  refuse_foreign_header(beside);
  const std::string description = describe(module, options, levels);
  const std::unique_ptr<FILE, int (*)(FILE*)> memory(
      fdopen(memfd_create("tenon", MFD_CLOEXEC), "w+"), fclose);
  if (!memory) general_error("cannot make a file in memory");
  const int first = fileno(memory.get());
  const Compiled compiled = compile(std::move(module), options, first);
  const std::string declarations = is_source
                                       ? portable_header(description, compiled.needs.workspace)
                                       : library_header(description);

  Draft file(output, is_shared ? ACCESSPERMS : DEFFILEMODE);
  Draft header(beside, DEFFILEMODE);
  write_at(header.descriptor(), 0, declarations);
  if (is_source || is_shared) {
    const std::string start = is_source ? declarations + "\n" : "";
    write_at(file.descriptor(), 0, start);
    write_at(file.descriptor(), std::ssize(start), map_file(first).view);
  } else {
    write_static_library(compiled.objects, first, file.descriptor());
  }
  file.finish();
  header.finish();
}

CompileError::Kind public_kind(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::Model: return CompileError::Kind::Model;
    case ErrorKind::Unsupported: return CompileError::Kind::Unsupported;
    case ErrorKind::Internal: return CompileError::Kind::Internal;
    default: return CompileError::Kind::Usage;
  }
}

}  // namespace

void compile(const Path& model, const Path& output, const Options& options) {
  try {
    const CompileOptions own = options_for(model, options);
    write_files(read_model(model, {options.shapes}), own, output);
  } catch (const Error& error) {
    throw CompileError(public_kind(error.kind()), error.what());
  }
}

}  // namespace tenon
