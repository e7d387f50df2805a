#include "tenon/compiler.h"

#include <sys/stat.h>

#include "driver/description.h"
#include "driver/libraries.h"
#include "import/onnx/import.h"
#include "import/weight_files.h"
#include "lang/elaborate.h"
#include "lang/parser.h"
#include "loader/header.h"
#include "loader/outputs.h"
#include "support/draft.h"
#include "support/error.h"
#include "support/job.h"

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
    if (suffix_of(model) != ".tenon") return module_of(onnx::import_model(file, model, bindings));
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

void refuse_overwriting(const Path& model, const Path& output) {
  std::error_code ignored;
  if (!exists(output, ignored)) return;
  std::map<std::string, std::string> sources = WeightFiles(model).find_all();
  sources[""] = model;
  for (const auto& [name, source] : sources) {
    if (equivalent(output, source, ignored))
      general_error("cannot write {}: the model is read from that file", output.string());
  }
}

/// Runs `step`, and names `output` in its error.
template <typename Step>
auto writing(const Path& output, const Step& step) {
  try {
    return step();
  } catch (const Error& error) {
    throw error.within("cannot write " + output.string());
  }
}

void compile_files(const Path& model, const Path& output, const Options& given) {
  const CompileOptions options = options_for(model, given);
  const Variants variants = find_variants(options.target);
  const OutputKind kind = check_output(output, variants[0].emits_c());
  const Path beside = header_beside(output);
  for (const Path& path : {output, beside}) refuse_overwriting(model, path);
  const unsigned mode = kind == OutputKind::SharedLibrary ? ACCESSPERMS : DEFFILEMODE;
  Draft file = writing(output, [&] { return Draft(output, mode); });
  Draft header = writing(beside, [&] { return Draft(beside, DEFFILEMODE); });

  Module module = read_model(model, {given.shapes});
  const std::string description = describe(module, options, variants);
  const Descriptor memory = memory_file();
  const Compiled compiled = compile(std::move(module), options, memory.get());
  const std::string declarations =
      kind == OutputKind::Source
          ? portable_header(description, portable_prefix(description, memory.get()),
                            compiled.needs.workspace)
          : library_header(ArtefactFile(memory.get(), StableFile::Writers::None));

  writing(beside, [&] { write_at(header.descriptor(), 0, declarations); });
  writing(output, [&] {
    if (kind == OutputKind::StaticLibrary) {
      write_static_library(compiled.objects, memory.get(), file.descriptor());
    } else {
      const std::string start = kind == OutputKind::Source ? declarations + "\n" : "";
      write_at(file.descriptor(), 0, start);
      write_at(file.descriptor(), std::ssize(start), map_private_file(memory.get()).view);
    }
    file.finish();
  });
  writing(beside, [&] { header.finish(); });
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
    run_job("compiling the model", {}, [&] { compile_files(model, output, options); });
  } catch (const Error& error) {
    throw CompileError(public_kind(error.kind()), error.what());
  }
}

}  // namespace tenon
