#pragma once

#include <sys/stat.h>

#include <atomic>
#include <list>

#include "support/file.h"

namespace tenon {

/// A regular file as it was when it was opened, even if it is then truncated or written over.
///
/// It holds a read lease (see fcntl(2)), so processes share its pages. The kernel makes a writer
/// wait, and signals a thread of this class, which copies the file to memory, moves every mapping
/// to the copy, and lets the writer in. A file that is small, or that cannot be leased, is copied
/// at once. No signal handler is installed, and a forked child has leases of its own.
///
/// Make it with `std::make_shared`, since its mappings keep it alive. Threads may share it.
class StableFile : public std::enable_shared_from_this<StableFile> {
 public:
  enum class Writers : uint8_t {
    Possible,
    None,  ///< The caller rules out writers, so the file is neither leased nor copied.
  };

  /// Duplicates `descriptor`, which the caller still owns.
  explicit StableFile(int descriptor, Writers writers = Writers::Possible);
  ~StableFile();
  StableFile(const StableFile&) = delete;
  StableFile& operator=(const StableFile&) = delete;

  int64_t size() const { return status_.st_size; }
  /// Once this is false it stays false, and only then may others read or map `descriptor`.
  bool is_leased() const { return is_leased_; }
  int descriptor() const { return descriptor_.get(); }

  void read(int64_t offset, char* target, int64_t bytes);
  Bytes map();
  /// Replaces the caller's pages at `address`. They are stable while the result lives, and are
  /// the caller's to unmap after that.
  std::shared_ptr<const void> map_over(void* address, int64_t offset, int64_t bytes);

  /// Throws if a writer changed the file before it was copied. That happens only if this process
  /// was stopped for the kernel's lease timeout (45 seconds by default), or had no room for a copy.
  void require_intact();
  /// Calls `require_intact` for every open file.
  static void require_all_intact();

 private:
  friend class Leases;

  struct Mapping {
    void* address;
    int64_t offset;
    int64_t bytes;
  };

  std::shared_ptr<const void> add_mapping(Mapping mapping);
  /// Whether a writer is waiting, or has been let in by the kernel.
  bool is_breaking() const;
  void throw_if_lost() const;
  // The caller of either function below must hold the lock of `Leases`.
  void end_lease();
  bool remap_from(int source) const;

  Descriptor descriptor_;
  /// During a fork, this holds the lease that the child will inherit.
  Descriptor childs_lease_;
  struct stat status_{};
  std::list<Mapping> mappings_;
  std::atomic<bool> is_leased_ = false;
  std::atomic<bool> is_lost_ = false;
};

}  // namespace tenon
