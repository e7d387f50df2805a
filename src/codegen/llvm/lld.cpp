#include "codegen/llvm/lld.h"

#include <fcntl.h>
#include <lld/Common/Driver.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/WindowsManifest/WindowsManifestMerger.h>
#include <unistd.h>

#include <array>
#include <future>

#include "support/error.h"
#include "support/ranges.h"

LLD_HAS_DRIVER(coff)
LLD_HAS_DRIVER(elf)
LLD_HAS_DRIVER(macho)
LLD_HAS_DRIVER(wasm)

// The driver for Windows refers to LLVM's merger of manifests, which would bring libxml2 and ICU
// with it. No model has a manifest, so the merger is defined as LLVM does without libxml2.
namespace llvm::windows_manifest {
// NOLINTBEGIN(*-convert-member-functions-to-static, *-identifier-naming)
class WindowsManifestMerger::WindowsManifestMergerImpl {};
bool isAvailable() { return false; }
WindowsManifestMerger::WindowsManifestMerger() = default;
WindowsManifestMerger::~WindowsManifestMerger() = default;
Error WindowsManifestMerger::merge(MemoryBufferRef /*manifest*/) {
  return createStringError("manifests cannot be merged");
}
std::unique_ptr<MemoryBuffer> WindowsManifestMerger::getMergedManifest() { return nullptr; }
// NOLINTEND(*-convert-member-functions-to-static, *-identifier-naming)
}  // namespace llvm::windows_manifest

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

}  // namespace

void Lld::add_words(const std::vector<std::string>& words) {
  words_.insert(words_.end(), words.begin(), words.end());
}

void Lld::add_once(const std::string& word) {
  if (!contains(words_, word)) words_.push_back(word);
}

void Lld::add_file(const std::vector<std::string_view>& parts, const std::string& flag) {
  const Descriptor& file = inputs_.emplace_back(memory_file());
  int64_t offset = 0;
  for (const std::string_view part : parts) {
    write_at(file.get(), offset, part);
    offset += std::ssize(part);
  }
  words_.push_back(flag + file.path());
}

void Lld::run() {
  std::string messages;
  llvm::raw_string_ostream stream(messages);
  const lld::Result result = lld::lldMain(map(words_, &std::string::c_str), stream, stream,
                                          {{lld::Gnu, &lld::elf::link},
                                           {lld::WinLink, &lld::coff::link},
                                           {lld::Darwin, &lld::macho::link},
                                           {lld::Wasm, &lld::wasm::link}});
  if (result.retCode == 0) return;
  if (has_foreign_code_) general_error("cannot link the code of the back ends: {}", messages);
  // Only a failure to write the output is not Tenon's.
  for (const char* cause : {"failed to open", "failed to write", "File name too long"}) {
    if (messages.find(cause) != std::string::npos) general_error("{}", messages);
  }
  internal_error("linking failed: {}", messages);
}

std::string Lld::run_to_memory() {
  // LLD writes a regular file by renaming another from beside it, so it is given a pipe.
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) general_error("cannot link: {}", last_failure());
  std::future<std::string> output;
  {
    const Descriptor written(ends[1]);
    output = std::async(std::launch::async, read_to_end, Descriptor(ends[0]));
    add_words({"-o", written.path()});
    run();
  }
  return output.get();
}

}  // namespace tenon::codegen
