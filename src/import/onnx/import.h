#pragma once

#include "import/bindings.h"
#include "support/file.h"

namespace tenon::onnx {

/// Reads a serialised model. Its external data, if any, lies beside its `path`, and it may also
/// read `weights` by name.
/// One error of kind `Unsupported` lists everything that cannot be handled.
Graph import_model(const Bytes& file, const std::optional<std::string>& path,
                   const Bindings& bindings, const std::map<std::string, Tensor>& weights = {});

/// The operators that have a converter, sorted.
std::vector<std::string_view> supported_operators();

}  // namespace tenon::onnx
