#include "codegen/llvm/linker.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <unistd.h>

#include <array>
#include <future>

#include "loader/symbols.h"
#include "support/elf.h"
#include "support/embedded.h"
#include "support/error.h"
#include "support/file.h"
#include "support/fork.h"
#include "support/ranges.h"

LLD_HAS_DRIVER(elf)

namespace tenon::codegen {
namespace {

std::string read_to_end(Descriptor pipe) {
  constexpr size_t kPipeBytes = 65536;
  std::string contents;
  std::string piece(kPipeBytes, '\0');
  while (const ssize_t bytes = read(pipe.get(), piece.data(), piece.size())) {
    if (bytes < 0 && errno != EINTR) general_error("cannot link: {}", last_failure());
    if (bytes > 0) contents.append(piece, 0, bytes);
  }
  return contents;
}

std::vector<std::string> symbols_with(const std::string& prefix, const Objects& objects) {
  return map(objects.functions, [&](const std::string& one) { return prefix + "_" + one; });
}

std::vector<std::string> prefixes_of(const Objects& objects, uint64_t fingerprint) {
  const std::string unique = unique_prefix(objects.name, fingerprint);
  if (system_header_for(objects.name)) return {unique};
  return {unique, objects.name};
}

/// Runs LLD on files in memory, so a process that is killed leaves nothing behind.
class Linker {
 public:
  Linker(const Objects& objects, uint64_t fingerprint, const std::vector<std::string>& flags)
      : arguments_(concat({"ld.lld", "--threads=1", "--no-mmap-output-file"}, flags)) {
    for (const std::string& file : objects.files) add(file);
    for (const offload::Linkage& linkage : objects.linkages) {
      if (!linkage.embedded.empty()) add(embedded_file(objects.architecture, linkage.embedded));
      for (const std::string& file : linkage.objects) add(file);
      has_foreign_code_ |= !linkage.objects.empty();
    }
    add(embedded_file(objects.architecture, "runtime.o"));
    if (contains(objects.functions, "session_run"))
      add(embedded_file(objects.architecture, "session.o"));
    if (contains(objects.functions, "sequence_feed"))
      add(embedded_file(objects.architecture, "sequence.o"));
    for (const std::string& prefix : prefixes_of(objects, fingerprint)) {
      for (const std::string& function : objects.functions) {
        arguments_.push_back(
            text("--defsym={}_{}={}", prefix, function, hidden_symbol(objects.name, function)));
      }
    }
  }

  void add(std::string_view contents) {
    const Descriptor& file = inputs_.emplace_back(memory_file());
    write_at(file.get(), 0, contents);
    arguments_.push_back(file.path());
  }

  void add_word(const std::string& word) {
    if (!contains(arguments_, word)) arguments_.push_back(word);
  }

  std::string run() const {
    // LLD writes a regular file by renaming another from beside it, so it is given a pipe.
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) general_error("cannot link: {}", last_failure());
    std::future<std::string> output;
    {
      const Descriptor written(ends[1]);
      output = std::async(std::launch::async, read_to_end, Descriptor(ends[0]));
      link_to(written.path());
    }
    return output.get();
  }

 private:
  void link_to(const std::string& output) const {
    const std::vector<std::string> arguments = concat(arguments_, {"-o", output});
    std::string messages;
    llvm::raw_string_ostream stream(messages);
    const lld::Result result = lld::lldMain(map(arguments, &std::string::c_str), stream, stream,
                                            {{lld::Gnu, &lld::elf::link}});
    if (result.retCode != 0 && has_foreign_code_)
      general_error("cannot link the code of the back ends: {}", messages);
    if (result.retCode != 0) internal_error("linking failed: {}", messages);
  }

  /// LLD keeps its state in globals. The lock also keeps the pipe from a forked child, and bounds
  /// the descriptors that threads have open.
  std::scoped_lock<std::mutex> lock_{fork_safe_mutex<Linker>()};
  std::vector<Descriptor> inputs_;
  std::vector<std::string> arguments_;
  bool has_foreign_code_ = false;
};

}  // namespace

std::string hidden_symbol(const std::string& name, const std::string& function) {
  return text("tenon.api.{}_{}", name, function);
}

std::string link_shared_library(const Objects& objects, uint64_t fingerprint) {
  Linker linker(objects, fingerprint,
                {"-shared", "-z", "defs", "-z", "noexecstack", "--as-needed", "--gc-sections"});
  // A back end's real libc comes first, and so takes the place of the stub.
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

std::string link_relocatable(const Objects& objects, uint64_t fingerprint) {
  std::string file = Linker(objects, fingerprint, {"-r", "--force-group-allocation"}).run();
  std::vector<std::string> exported;
  for (const std::string& prefix : prefixes_of(objects, fingerprint))
    exported = concat(exported, symbols_with(prefix, objects));
  prefix_symbols(file, unique_prefix(objects.name, fingerprint), exported);
  // With weak symbols, two models of one name can be linked into one program.
  weaken_symbols(file, symbols_with(objects.name, objects));
  return file;
}

}  // namespace tenon::codegen
