#include "codegen/llvm/linker.h"

#include <lld/Common/Driver.h>

#include "support/elf.h"
#include "support/embedded.h"
#include "support/error.h"
#include "support/file.h"
#include "support/fork.h"
#include "support/ranges.h"

LLD_HAS_DRIVER(elf)

namespace tenon::codegen {
namespace {

class Linker {
 public:
  Linker(const Objects& objects, const std::vector<std::string>& flags)
      : arguments_(
            concat({"ld.lld", "--threads=1", "--no-mmap-output-file", "-o", output()}, flags)) {
    for (const std::string& file : objects.files) add(file);
    for (const offload::Linkage& linkage : objects.linkages) {
      if (!linkage.embedded.empty()) add(embedded_file(objects.architecture, linkage.embedded));
      for (const std::string& file : linkage.objects) add(file);
      has_foreign_code_ |= !linkage.objects.empty();
    }
    add(embedded_file(objects.architecture, "runtime.o"));
  }

  void add(std::string_view contents) {
    arguments_.push_back(folder_.path_of(std::to_string(arguments_.size())));
    write_file(arguments_.back(), contents);
  }

  void add_word(const std::string& word) {
    if (!contains(arguments_, word)) arguments_.push_back(word);
  }

  std::string run() const {
    // LLD keeps its state in globals.
    const std::scoped_lock lock(fork_safe_mutex<Linker>());
    std::string messages;
    llvm::raw_string_ostream stream(messages);
    const lld::Result result = lld::lldMain(map(arguments_, &std::string::c_str), stream, stream,
                                            {{lld::Gnu, &lld::elf::link}});
    if (result.retCode != 0 && has_foreign_code_)
      general_error("cannot link the code of the back ends: {}", messages);
    if (result.retCode != 0) internal_error("linking failed: {}", messages);
    return std::string(map_file(output()).view);
  }

 private:
  std::string output() const { return folder_.path_of("output"); }

  TemporaryFolder folder_;
  std::vector<std::string> arguments_;
  bool has_foreign_code_ = false;
};

}  // namespace

std::string link_shared_library(const Objects& objects) {
  Linker linker(objects,
                {"-shared", "-z", "defs", "-z", "noexecstack", "--as-needed", "--gc-sections"});
  // A true libc comes first, and so takes the place of the stub.
  for (const offload::Linkage& linkage : objects.linkages) {
    for (const std::string& word : linkage.arguments) linker.add_word(word);
  }
  for (const char* name : {"libc.so", "libm.so"})
    linker.add(embedded_file(objects.architecture, name));
  linker.add_word("-T");
  linker.add(text("SECTIONS {{ {0} ALIGN({1}) : {{ *({0}) }} }} INSERT AFTER .bss;",
                  kWeightsSection, kLargestPage));
  return linker.run();
}

std::string link_relocatable(const Objects& objects) {
  std::string file = Linker(objects, {"-r", "--force-group-allocation"}).run();
  prefix_symbols(file, objects.name);
  return file;
}

}  // namespace tenon::codegen
