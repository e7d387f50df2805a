#pragma once

#include "graph/module.h"
#include "import/bindings.h"
#include "support/file.h"

namespace tenon::onnx {

/// Imports a serialised ONNX model. Its external data, if any, lies beside `path`, and its nodes
/// may also read `weights` by name. A single `Unsupported` error lists every unsupported part.
Module import_model(const Bytes& file, const std::optional<std::string>& path,
                    const Bindings& bindings, const std::map<std::string, Tensor>& weights = {});

/// What a model declares of itself, as JSON: its inputs, outputs, external data and metadata.
std::string describe_interface(std::string_view file);

/// The operators that have a converter, sorted.
std::vector<std::string_view> supported_operators();

}  // namespace tenon::onnx
