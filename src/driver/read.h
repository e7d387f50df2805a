#pragma once

#include "graph/module.h"
#include "import/bindings.h"

namespace tenon::driver {

/// Reads an ONNX or `.tenon` file. The error leaves naming the file to the caller.
Module read_model(const std::string& path, const Bindings& bindings);

/// The path of each file of weights that a model names, by that name. The model need not be valid.
std::map<std::string, std::string> external_files(const std::string& model);

/// Explains why a model could not be read, if it or a file of its weights has another format.
std::optional<std::string> wrong_file(const std::string& model);

}  // namespace tenon::driver
