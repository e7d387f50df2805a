#pragma once

#include <sys/types.h>

#include <filesystem>

#include "support/file.h"

namespace tenon {

/// A fresh name in a folder. The file or folder that the caller makes under it is removed with this
/// object, or when this process ends in any way, even by SIGKILL: a shell in a session of its own
/// waits for that.
class TemporaryPath {
 public:
  explicit TemporaryPath(const std::filesystem::path& folder);
  ~TemporaryPath() { remove(); }
  TemporaryPath(const TemporaryPath&) = delete;
  TemporaryPath& operator=(const TemporaryPath&) = delete;

  const std::filesystem::path& get() const { return path_; }
  /// Removes the path now. It does nothing the second time, or in a forked child.
  void remove();

 private:
  std::filesystem::path path_;
  /// The shell reads the other end of this socket, and removes the path when its input ends.
  Descriptor socket_;
  pid_t shell_ = 0;
  pid_t owner_ = 0;
};

/// A hidden name that no other file has.
std::string fresh_name();

}  // namespace tenon
