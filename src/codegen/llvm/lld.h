#pragma once

#include <mutex>
#include <string>
#include <vector>

#include "support/file.h"
#include "support/fork.h"

namespace tenon::codegen {

/// One run of LLD within this process. Its inputs are files in memory, so a process that is killed
/// leaves nothing behind.
class Lld {
 public:
  /// The first word names the driver, such as `ld.lld`.
  explicit Lld(std::vector<std::string> words) : words_(std::move(words)) {}

  void add_words(const std::vector<std::string>& words);
  /// Adds a word unless it is there already.
  void add_once(const std::string& word);
  /// Puts the parts end to end in a file, and adds `flag` and its path as one word.
  void add_file(const std::vector<std::string_view>& parts, const std::string& flag = "");
  /// A failure is then no bug of Tenon's.
  void expect_foreign_code() { has_foreign_code_ = true; }

  /// Links to the output that the words name.
  void run();
  /// Adds `-o`, links, and returns the output.
  std::string run_to_memory();

 private:
  /// LLD keeps its state in globals. The lock also keeps the pipe from a forked child, and bounds
  /// the descriptors that threads have open.
  std::scoped_lock<std::mutex> lock_{fork_safe_mutex<Lld>()};
  std::vector<std::string> words_;
  std::vector<Descriptor> inputs_;
  bool has_foreign_code_ = false;
};

}  // namespace tenon::codegen
