#include "support/atomic_file.h"

#include <fcntl.h>
#include <unistd.h>

#include "support/error.h"

namespace tenon {

AtomicFile::AtomicFile(const std::filesystem::path& target, unsigned mode) {
  try {
    target_ = follow_links(target);
    if (exists(target_) && !is_regular_file(target_)) general_error("it is not a regular file");
  } catch (const std::filesystem::filesystem_error& error) {
    general_error("{}", error.code().message());
  }
  int number = open(target_.parent_path().c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, mode);
  if (number < 0 && errno == EOPNOTSUPP) {
    name_.emplace(target_.parent_path());
    number = open(name_->get().c_str(), O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, mode);
  }
  descriptor_ = Descriptor(number);
}

void AtomicFile::finish() {
  const auto link_as = [&](const std::filesystem::path& name) {
    const std::string own = descriptor_.path();
    return linkat(AT_FDCWD, own.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  if (fsync(descriptor()) != 0) general_error("{}", last_failure());
  if (!name_ && link_as(target_)) return close();
  // A link cannot replace a file, so this one has a temporary name between two system calls.
  const std::filesystem::path name = name_ ? name_->get() : target_.parent_path() / fresh_name();
  if ((!name_ && !link_as(name)) || rename(name.c_str(), target_.c_str()) != 0) {
    const std::string cause = last_failure();
    unlink(name.c_str());
    general_error("{}", cause);
  }
  close();
}

void AtomicFile::close() {
  descriptor_ = {};
  name_.reset();
}

std::filesystem::path follow_links(const std::filesystem::path& path) {
  // As many as Linux follows.
  constexpr int kMostLinks = 40;
  std::filesystem::path end = absolute(path);
  for (int count = 0; count < kMostLinks && is_symlink(end); ++count)
    end = end.parent_path() / read_symlink(end);
  return end;
}

}  // namespace tenon
