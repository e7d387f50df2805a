#pragma once

#include <filesystem>

namespace tenon {

/// An empty file that takes the place of `target` once it is finished, and is otherwise removed.
class Draft {
 public:
  Draft(const std::filesystem::path& target, unsigned mode);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  int descriptor() const { return descriptor_; }
  void finish();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path target_;
  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace tenon
