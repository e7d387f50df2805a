#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <system_error>

#include "support/error.h"
#include "support/stable_file.h"

namespace tenon {

Bytes own_bytes(std::string contents) {
  const auto owner = std::make_shared<const std::string>(std::move(contents));
  return {owner, *owner};
}

Bytes map_file(const std::string& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  return map_file(Descriptor(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)).get());
}

Bytes map_file(int descriptor) {
  // A stable file keeps a descriptor open, and a model may have a file for each of its tensors.
  constexpr int64_t kLargestToRead = int64_t{32} << 20;
  const auto file = std::make_shared<StableFile>(descriptor);
  if (file->size() > kLargestToRead) return file->map();
  std::string contents(file->size(), '\0');
  file->read(0, contents.data(), file->size());
  return own_bytes(std::move(contents));
}

Bytes map_private_file(int descriptor) {
  return std::make_shared<StableFile>(descriptor, StableFile::Writers::None)->map();
}

Descriptor::Descriptor(int number) : number_(number) {
  if (number < 0) general_error("{}", last_failure());
}

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

std::string Descriptor::path() const { return text("/proc/self/fd/{}", number_); }

Descriptor memory_file() {
  const int number = memfd_create("tenon", MFD_CLOEXEC);
  if (number < 0) general_error("cannot make a file in memory: {}", last_failure());
  return Descriptor(number);
}

void read_at(int descriptor, int64_t offset, char* target, int64_t bytes) {
  for (int64_t done = 0, step = 0; done < bytes; done += step) {
    step = pread(descriptor, target + done, bytes - done, offset + done);
    if (step < 0) general_error("cannot read: {}", last_failure());
    if (step == 0) general_error("the file is cut short");
  }
}

void write_at(int descriptor, int64_t offset, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = pwrite(descriptor, contents.data(), contents.size(), offset);
    if (written < 0) general_error("cannot write: {}", last_failure());
    contents.remove_prefix(written);
    offset += written;
  }
}

std::string last_failure() { return std::generic_category().message(errno); }

std::string suffix_of(const std::string& path) {
  std::string name = std::filesystem::path(path).filename();
  for (char& letter : name) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  const std::string unversioned = name.substr(0, name.find_last_not_of(".0123456789") + 1);
  const bool has_version = name.starts_with(unversioned + ".") && unversioned.ends_with(".so");
  return has_version ? ".so" : std::filesystem::path(name).extension().string();
}

}  // namespace tenon
