#include "tenon/compiler.h"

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

void write_files(Module module, const CompileOptions& options, const Path& output) {
  const Levels levels = find_levels(options.target);
  const bool is_source = levels[0].is_portable();
  if (is_source != (output.extension() == ".c"))
    general_error("cannot write {}: the suffix .c goes with the target c", output.string());
  if (output.extension() == ".h" || !output.has_filename())
    general_error("cannot write {}: name the library, as in model.so", output.string());

  const std::string description = describe(module, options, levels);
  const bool is_shared = !is_source && output.extension() != ".a";
  Draft header(Path(output).replace_extension(".h"), DEFFILEMODE);
  Draft file(output, is_shared ? ACCESSPERMS : DEFFILEMODE);
  // What the other two kinds of file are made from. It is never finished.
  const Draft first(output, DEFFILEMODE);
  const Compiled compiled =
      compile(std::move(module), options, (is_shared ? file : first).descriptor());
  const std::string declarations = is_source
                                       ? portable_header(description, compiled.needs.workspace)
                                       : library_header(description);
  write_at(header.descriptor(), 0, declarations);
  if (is_source) {
    write_at(file.descriptor(), 0, declarations + "\n");
    write_at(file.descriptor(), std::ssize(declarations) + 1, map_file(first.descriptor()).view);
  } else if (!is_shared) {
    write_static_library(compiled.objects, first.descriptor(), file.descriptor());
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
    std::error_code ignored;
    if (std::filesystem::equivalent(model, output, ignored))
      general_error("cannot write {}: it is the model", output.string());
    const CompileOptions own = options_for(model, options);
    write_files(read_model(model, {options.shapes}), own, output);
  } catch (const Error& error) {
    throw CompileError(public_kind(error.kind()), error.what());
  }
}

}  // namespace tenon
