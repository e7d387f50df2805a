#include "codegen/llvm/linker.h"

#include <lld/Common/Driver.h>

#include <mutex>

#include "support/elf.h"
#include "support/error.h"
#include "support/file.h"
#include "support/ranges.h"

LLD_HAS_DRIVER(elf)

namespace tenon::codegen {

std::string link_objects(const std::vector<std::string>& objects, const Target& target,
                         const std::vector<offload::Linkage>& linkages) {
  const TemporaryFolder folder;
  const std::string output = folder.path_of("library.so");
  std::vector<std::string> arguments{"ld.lld",      "-shared",
                                     "-z",          "defs",
                                     "-z",          "noexecstack",
                                     "--as-needed", "--gc-sections",
                                     "--threads=1", "--no-mmap-output-file",
                                     "-o",          output};
  const auto add = [&](const std::string& name, std::string_view contents) {
    arguments.push_back(folder.path_of(name));
    write_file(arguments.back(), contents);
  };
  for (size_t i = 0; i < objects.size(); ++i) add(text("{}.o", i), objects[i]);
  bool has_foreign_code = false;
  for (const offload::Linkage& linkage : linkages) {
    if (!linkage.embedded.empty())
      add(linkage.embedded, embedded_file(target.architecture, linkage.embedded));
    for (const std::string& object : linkage.objects)
      add(text("foreign{}.o", arguments.size()), object);
    has_foreign_code |= !linkage.objects.empty();
  }
  // A true libc comes first, and so takes the place of the stub.
  for (const offload::Linkage& linkage : linkages) {
    for (const std::string& word : linkage.arguments) {
      if (!contains(arguments, word)) arguments.push_back(word);
    }
  }
  for (const char* name : {"runtime.o", "libc.so", "libm.so"})
    add(name, embedded_file(target.architecture, name));
  arguments.emplace_back("-T");
  add("layout", text("SECTIONS {{ {0} ALIGN({1}) : {{ *({0}) }} }} INSERT AFTER .bss;",
                     kWeightsSection, kLargestPage));

  // LLD keeps its state in globals.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result = lld::lldMain(map(arguments, &std::string::c_str), stream, stream,
                                          {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0 && has_foreign_code)
    general_error("cannot link the code of the back ends: {}", messages);
  if (result.retCode != 0) internal_error("linking failed: {}", messages);
  return std::string(map_file(output).view);
}

}  // namespace tenon::codegen
