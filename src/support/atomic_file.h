#pragma once

#include <filesystem>
#include <optional>

#include "support/file.h"
#include "support/temporary_path.h"

namespace tenon {

/// An empty file that takes the place of `target` once it is finished. Until then it has no name,
/// so it vanishes with the process. The errors leave naming the target to the caller.
class AtomicFile {
 public:
  AtomicFile(const std::filesystem::path& target, unsigned mode);

  int descriptor() const { return descriptor_.get(); }
  void finish();
  /// Discards the file unless it is finished, as the destructor does.
  void close();

 private:
  std::filesystem::path target_;
  /// The file has a name only on a file system that has no O_TMPFILE, such as NFS.
  std::optional<TemporaryPath> name_;
  Descriptor descriptor_;
};

/// The file that writing to `path` would replace or create.
std::filesystem::path follow_links(const std::filesystem::path& path);

}  // namespace tenon
