#pragma once

#include <string_view>

#include "graph/module.h"
#include "import/bindings.h"

namespace tenon::decoder {

/// Builds one step of a decoder-only transformer, from its settings and the places of its weights.
/// `python/tenon/_language/` writes that JSON for each family of models. The cache is float16 if
/// the weights are quantised or `may_round` is set, and otherwise float32.
Module import_decoder(std::string_view description, bool may_round, const Bindings& bindings);

}  // namespace tenon::decoder
