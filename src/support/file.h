#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

namespace tenon {

/// Read-only bytes, and a share in whatever keeps them alive.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::string_view view;
};

Bytes own_bytes(std::string contents);

/// The contents of a regular file. They stay as they are if the file is later written to: see
/// `StableFile`. The error says why it cannot be read, and leaves naming it to the caller.
Bytes map_file(const std::string& path);
Bytes map_file(int descriptor);
/// Maps a file that nothing else can write to, with no lease and no copy.
Bytes map_private_file(int descriptor);

/// Owns an open file, or none.
class Descriptor {
 public:
  Descriptor() = default;
  /// Takes what a system call returned, and throws its error if that is negative.
  explicit Descriptor(int number);
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  /// A path that opens the same file, even if that has no name.
  std::string path() const;

 private:
  int number_ = -1;
};

/// An empty file with no name, which is never on a disk.
Descriptor memory_file();

/// Fills `target`, and throws if the file ends first.
void read_at(int descriptor, int64_t offset, char* target, int64_t bytes);
void write_at(int descriptor, int64_t offset, std::string_view contents);

/// The message for `errno`.
std::string last_failure();

/// A path's suffix in lower case, with its dot. A library's version, as in `libm.so.6`, is skipped.
std::string suffix_of(const std::string& path);

}  // namespace tenon
