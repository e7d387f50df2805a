#pragma once

#include <llvm/IR/IRBuilder.h>

#include <map>

#include "host/bytecode.h"
#include "support/platform.h"

namespace tenon::codegen {

llvm::FunctionType* function_type(llvm::LLVMContext& context, const runtime::Signature& signature);
/// Declares one of the runtime's functions in the module, with its true type.
llvm::Function* declare(llvm::Module& module, runtime::Function function);

/// The module that holds an artefact's host program and its exported functions.
class HostModule {
 public:
  HostModule(llvm::Module& module, const Platform& platform);

  /// The value of an operand that is no register: a pointer for an address, or else an int64.
  llvm::Constant* constant(const host::Operand& operand);
  llvm::Constant* text_address(const std::string& text);
  llvm::Constant* weights_address() const { return weights_; }
  /// Adds a function, and moves the builder into its body.
  llvm::Function* begin_function(const std::string& name, const runtime::Signature& signature);
  llvm::Value* call(runtime::Function function, const std::vector<llvm::Value*>& arguments);
  /// Adds a constant of the present variant, and returns its address.
  llvm::Constant* add_data(const std::string& name, llvm::Constant* data);
  llvm::Constant* add_section(std::string_view symbol, std::string_view section,
                              const std::string& contents);

  llvm::Module& module;
  llvm::IRBuilder<> ir;
  /// The variant whose kernels and helpers an address refers to.
  size_t variant = 0;

 private:
  llvm::Constant* declare_weights(const Platform& platform);

  std::map<std::string, llvm::Constant*> texts_;
  llvm::Constant* weights_;
};

constexpr runtime::Signature kStepSignature = runtime::kSignature<decltype(runtime::Program::step)>;

/// Each of these fills in the `runtime::Program::step` that the module has just begun.
void translate_bytecode(HostModule& host, const host::Bytecode& bytecode);
void embed_bytecode(HostModule& host, const host::Bytecode& bytecode);

}  // namespace tenon::codegen
