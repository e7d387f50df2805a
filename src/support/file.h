#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tenon {

/// Read-only bytes, and a share in whatever keeps them alive.
struct Bytes {
  std::shared_ptr<const void> owner;
  std::string_view view;
};

Bytes own_bytes(std::string contents);

/// Maps a regular file. The error says why it cannot be read, and leaves naming it to the caller.
Bytes map_file(const std::string& path);
Bytes map_file(int descriptor);

void write_at(int descriptor, int64_t offset, std::string_view contents);
void write_file(const std::string& path, std::string_view contents);

/// A fresh folder that is removed with its contents.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string path_of(std::string_view name) const;

 private:
  std::string path_;
};

}  // namespace tenon
