#pragma once

#include <functional>
#include <string>

#include "target/target.h"

namespace llvm {
class Module;
}

namespace tenon::codegen {

enum class Form : uint8_t { Ir, Assembly, Object };

enum class Effort : uint8_t {
  Quick,  ///< For code that runs once in a run, and grows with the graph.
  Full,
};

/// Compiles a fresh module, which `fill` writes. Safe to call from several threads.
std::string compile_module(const Target& target, Effort effort, Form form,
                           const std::function<void(llvm::Module&)>& fill);

}  // namespace tenon::codegen
