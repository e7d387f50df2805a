#include "driver/read.h"

#include "import/onnx/import.h"
#include "import/weight_files.h"
#include "lang/elaborate.h"
#include "lang/parser.h"
#include "support/formats.h"

namespace tenon::driver {
namespace {

Bytes map_model(const std::string& path) {
  try {
    return map_file(path);
  } catch (const Error& error) {
    model_error("{}", error.what());
  }
}

}  // namespace

Module read_model(const std::string& path, const Bindings& bindings) try {
  const Bytes file = map_model(path);
  const std::string_view reader = reader_of(path);
  if (reader == "onnx") return onnx::import_model(file, path, bindings);
  if (reader != "language") unsupported("the front end {} needs Python", reader);
  return lang::elaborate(*lang::parse({std::string(file.view)}, {path}), bindings);
} catch (const Error& error) {
  if (error.kind() != ErrorKind::Model) throw;
  if (const auto cause = wrong_file(path)) model_error("{}", *cause);
  throw;
}

std::map<std::string, std::string> external_files(const std::string& model) {
  const std::string_view reader = reader_of(model);
  if (reader != "onnx" && reader != "language") return {};
  return WeightFiles(model).find_all();
}

std::optional<std::string> wrong_file(const std::string& model) {
  if (const auto format = wrong_format(model, reader_of(model)))
    return text("the file is {}", *format);
  for (const auto& [name, path] : external_files(model)) {
    // Weights may start with any bytes, so only the long mark of a pointer is believed.
    if (const auto format = wrong_format(path, ""); format == kLfsPointer)
      return text("its data file {} is {}", quote(name), *format);
  }
  return std::nullopt;
}

}  // namespace tenon::driver
