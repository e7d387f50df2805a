#pragma once

#include "graph/module.h"
#include "graph/verifier.h"
#include "support/error.h"

namespace tenon {

/// A reader may give a valid module, or blame its input. Any other exception ends the process.
template <typename Read>
int expect_module_or_refusal(const Read& read) {
  try {
    Module module = read();
    for (const Graph* graph : module.graphs()) verify(*graph, module.functions);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::Internal) throw;
  }
  return 0;
}

}  // namespace tenon
