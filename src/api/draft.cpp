#include "api/draft.h"

#include <fcntl.h>
#include <unistd.h>

#include <random>

#include "support/error.h"

namespace tenon {

Draft::Draft(const std::filesystem::path& target, unsigned mode) {
  try {
    target_ = weakly_canonical(target);
    if (exists(target_) && !is_regular_file(target_))
      general_error("cannot write {}: it is not a regular file", target.string());
  } catch (const std::filesystem::filesystem_error& error) {
    general_error("cannot write {}: {}", target.string(), error.code().message());
  }
  path_ = target_.parent_path() / text(".tenon-{:08x}", std::random_device()());
  descriptor_ = open(path_.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail();
}

Draft::~Draft() {
  close(descriptor_);
  unlink(path_.c_str());
}

void Draft::finish() {
  if (fsync(descriptor_) != 0 || rename(path_.c_str(), target_.c_str()) != 0) fail();
}

void Draft::fail() const {
  const std::string cause = std::generic_category().message(errno);
  general_error("cannot write {}: {}", target_.string(), cause);
}

}  // namespace tenon
