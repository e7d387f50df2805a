#pragma once

#include <llvm/IR/IRBuilder.h>

#include <map>

#include "host/bytecode.h"

namespace tenon::codegen {

/// The module that holds an artefact's host program and its exported functions.
class HostModule {
 public:
  explicit HostModule(llvm::Module& module);

  /// Of an operand that is no register, as an int64.
  llvm::Constant* constant(const host::Operand& operand);
  llvm::Constant* address(const host::Address& address);
  /// Starts on the body of a function whose arguments are pointers.
  llvm::Function* begin_function(const std::string& name, llvm::Type* result, size_t pointers);
  llvm::Value* call(llvm::Type* result, const host::Address& function,
                    const std::vector<llvm::Value*>& arguments);
  /// The runtime's function `tenon_name`.
  llvm::Value* call_runtime(llvm::Type* result, const std::string& name,
                            const std::vector<llvm::Value*>& arguments);
  llvm::Constant* add_data(const std::string& name, llvm::Constant* data);
  void add_section(std::string_view symbol, std::string_view section, const std::string& contents);

  llvm::Module& module;
  llvm::IRBuilder<> ir;
  /// Whose kernels and helpers an address means.
  size_t variant = 0;

 private:
  std::map<std::string, llvm::Constant*> texts_;
};

/// Each gives the body of the function that the module has begun, a `runtime::Program::step`.
void translate_bytecode(HostModule& host, const host::Bytecode& bytecode);
void embed_bytecode(HostModule& host, const host::Bytecode& bytecode);

}  // namespace tenon::codegen
