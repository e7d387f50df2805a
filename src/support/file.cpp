#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "support/error.h"

namespace tenon {
namespace {

std::string last_failure() { return std::generic_category().message(errno); }

struct OpenFile {
  OpenFile(const std::string& path, int flags)
      : descriptor(open(path.c_str(), flags | O_CLOEXEC, 0600)) {
    if (descriptor < 0) general_error("{}", last_failure());
  }
  ~OpenFile() { close(descriptor); }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;

  int descriptor;
};

}  // namespace

Bytes own_bytes(std::string contents) {
  const auto owner = std::make_shared<const std::string>(std::move(contents));
  return {owner, *owner};
}

Bytes map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  return map_file(OpenFile(path, O_RDONLY | O_NONBLOCK).descriptor);
}

Bytes map_file(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) general_error("{}", last_failure());
  if (!S_ISREG(status.st_mode)) general_error("not a regular file");
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return {};
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (data == MAP_FAILED) general_error("{}", last_failure());
  return {std::shared_ptr<void>(data, [size](void* start) { munmap(start, size); }),
          {static_cast<const char*>(data), size}};
}

void write_at(int descriptor, int64_t offset, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = pwrite(descriptor, contents.data(), contents.size(), offset);
    if (written < 0) general_error("cannot write: {}", last_failure());
    contents.remove_prefix(written);
    offset += written;
  }
}

void write_file(const std::string& path, std::string_view contents) {
  write_at(OpenFile(path, O_WRONLY | O_CREAT | O_TRUNC).descriptor, 0, contents);
}

TemporaryFolder::TemporaryFolder() {
  std::error_code failure;
  path_ = std::filesystem::temp_directory_path(failure) / "tenon-XXXXXX";
  if (failure || mkdtemp(path_.data()) == nullptr) {
    general_error("cannot make a temporary folder (see TMPDIR): {}",
                  failure ? failure.message() : last_failure());
  }
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TemporaryFolder::path_of(std::string_view name) const {
  return text("{}/{}", path_, name);
}

}  // namespace tenon
