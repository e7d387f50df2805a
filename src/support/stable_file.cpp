#include "support/stable_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <mutex>
#include <vector>

#include "support/error.h"

namespace tenon {
namespace {

/// The signal for a broken lease, sent to the watcher thread alone. `sigwait` may also consume a
/// signal meant for the whole process, so this is one that Linux never uses, rather than SIGIO.
constexpr int kLeaseSignal = SIGSTKFLT;
/// Copying a file of this size takes about as long as starting the watcher.
constexpr int64_t kLargestToCopy = 256 << 10;

struct stat status_of(int descriptor) {
  struct stat status{};
  if (fstat(descriptor, &status) != 0) general_error("{}", last_failure());
  return status;
}

bool has_changed(int descriptor, const struct stat& before) {
  struct stat now{};
  return fstat(descriptor, &now) != 0 || now.st_size != before.st_size ||
         now.st_mtim.tv_sec != before.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != before.st_mtim.tv_nsec;
}

/// FUSE and 9P grant leases, but a server or a VM's host can write without breaking them.
bool has_unseen_writers(int descriptor) {
  struct statfs system{};
  return fstatfs(descriptor, &system) != 0 || system.f_type == FUSE_SUPER_MAGIC ||
         system.f_type == V9FS_MAGIC;
}

/// Decodes a thread's ID from the ID of its CPU clock. Asking the thread would mean waiting for it
/// to be scheduled, which takes milliseconds on a busy machine.
pid_t thread_id_of(pthread_t thread) {
  clockid_t clock = 0;
  return pthread_getcpuclockid(thread, &clock) == 0 ? ~(clock >> 3) : 0;
}

Descriptor copy_to_memory(int descriptor, int64_t bytes) {
  Descriptor copy = memory_file();
  for (off_t offset = 0; offset < bytes;) {
    const ssize_t sent = sendfile(copy.get(), descriptor, &offset, bytes - offset);
    if (sent == 0) general_error("the file changed while it was read");
    if (sent < 0 && errno != EINTR) general_error("cannot copy it to memory: {}", last_failure());
  }
  return copy;
}

}  // namespace

/// The files that have been leased, and the thread that watches while any of them still is.
class Leases {
 public:
  static Leases& all() {
    // The object is never destroyed, since the watcher may run while the process exits.
    static auto* const leases = new Leases;
    return *leases;
  }

  /// Gives false if the file cannot be leased.
  bool add(StableFile& file) {
    const std::scoped_lock lock(mutex);
    if (watcher_ == 0) start_watcher();
    files.push_back(&file);
    file.is_leased_ = take_lease(file.descriptor());
    if (!file.is_leased_) wake_watcher();
    return file.is_leased_;
  }

  void remove(StableFile& file) {
    const std::scoped_lock lock(mutex);
    std::erase(files, &file);
    if (!file.is_leased_) return;
    fcntl(file.descriptor(), F_SETLEASE, F_UNLCK);
    wake_watcher();
  }

  std::mutex mutex;
  std::vector<StableFile*> files;

 private:
  Leases() {
    pthread_atfork([] { all().before_fork(); }, [] { all().after_fork_in_parent(); },
                   [] { all().after_fork_in_child(); });
  }

  bool signal_watcher_for(int descriptor) const {
    const f_owner_ex owner{F_OWNER_TID, watcher_};
    return watcher_ != 0 && fcntl(descriptor, F_SETOWN_EX, &owner) == 0 &&
           fcntl(descriptor, F_SETSIG, kLeaseSignal) == 0;
  }

  /// The owner is set first, since a lease would otherwise signal the whole process.
  bool take_lease(int descriptor) const {
    return signal_watcher_for(descriptor) && fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
  }

  /// Leaves `watcher_` at 0 if there can be no thread.
  void start_watcher() {
    // The thread inherits the mask, and so never runs a handler of the program's.
    sigset_t every{};
    sigset_t before{};
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    const auto start = [](void* /*unused*/) -> void* {
      all().watch();
      return nullptr;
    };
    if (pthread_t thread{}; pthread_create(&thread, nullptr, start, nullptr) == 0) {
      watcher_ = thread_id_of(thread);
      pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
  }

  void wake_watcher() const {
    if (watcher_ != 0) tgkill(getpid(), watcher_, kLeaseSignal);
  }

  void watch() {
    pthread_setname_np(pthread_self(), "tenon-leases");
    sigset_t awaited{};
    sigemptyset(&awaited);
    sigaddset(&awaited, kLeaseSignal);
    while (true) {
      sigwaitinfo(&awaited, nullptr);
      const std::scoped_lock lock(mutex);
      // Signals merge, so one may stand for several files.
      for (StableFile* file : files) {
        if (file->is_breaking()) file->end_lease();
      }
      if (std::ranges::any_of(files, &StableFile::is_leased)) continue;
      watcher_ = 0;
      return;
    }
  }

  /// A lease belongs to an open file, which a fork shares, so the parent's release would expose the
  /// child. The child's lease is taken here, so that there is no moment at which it has none.
  void before_fork() {
    mutex.lock();
    for (StableFile* file : files) {
      if (!file->is_leased_) continue;
      const int again = open(file->descriptor_.path().c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC);
      if (again >= 0) file->childs_lease_ = Descriptor(again);
      if (again >= 0 && take_lease(again) && !file->is_breaking()) continue;
      file->childs_lease_ = {};
      file->end_lease();
    }
  }

  void after_fork_in_parent() {
    for (StableFile* file : files) file->childs_lease_ = {};
    mutex.unlock();
  }

  void after_fork_in_child() {
    watcher_ = 0;
    if (std::ranges::any_of(files, &StableFile::is_leased)) start_watcher();
    for (StableFile* file : files) {
      if (!file->is_leased_) continue;
      dup3(std::exchange(file->childs_lease_, {}).get(), file->descriptor(), O_CLOEXEC);
      // A mapping of the parent's open file would keep its lease alive after it has exited.
      if (!file->remap_from(file->descriptor()) || !signal_watcher_for(file->descriptor()))
        file->end_lease();
    }
    // A writer may have come while the signal still went to the parent.
    wake_watcher();
    mutex.unlock();
  }

  /// The watcher's thread ID, or 0 if none is running.
  pid_t watcher_ = 0;
};

StableFile::StableFile(int descriptor, Writers writers)
    : descriptor_(fcntl(descriptor, F_DUPFD_CLOEXEC, 0)), status_(status_of(descriptor)) {
  if (!S_ISREG(status_.st_mode)) general_error("not a regular file");
  if (writers == Writers::None) return;
  try {
    if (size() <= kLargestToCopy || has_unseen_writers(descriptor) || !Leases::all().add(*this))
      descriptor_ = copy_to_memory(descriptor, size());
    if (has_changed(descriptor, status_)) general_error("the file changed while it was read");
  } catch (...) {
    Leases::all().remove(*this);
    throw;
  }
}

StableFile::~StableFile() { Leases::all().remove(*this); }

void StableFile::read(int64_t offset, char* target, int64_t bytes) {
  // The lock keeps the lease, and so the writer waiting, until the read is over.
  std::unique_lock lock(Leases::all().mutex, std::defer_lock);
  if (is_leased_) lock.lock();
  if (is_breaking()) end_lease();
  throw_if_lost();
  read_at(descriptor(), offset, target, bytes);
}

Bytes StableFile::map() {
  if (size() == 0) return {};
  const auto pages = add_mapping({nullptr, 0, size()});
  return {pages, {static_cast<const char*>(pages.get()), static_cast<size_t>(size())}};
}

std::shared_ptr<const void> StableFile::map_over(void* address, int64_t offset, int64_t bytes) {
  return add_mapping({address, offset, bytes});
}

std::shared_ptr<const void> StableFile::add_mapping(Mapping mapping) {
  const bool owns_pages = mapping.address == nullptr;
  std::unique_lock lock(Leases::all().mutex);
  throw_if_lost();
  mapping.address = mmap(mapping.address, mapping.bytes, PROT_READ,
                         MAP_PRIVATE | (owns_pages ? 0 : MAP_FIXED), descriptor(), mapping.offset);
  if (mapping.address == MAP_FAILED) general_error("cannot map the file: {}", last_failure());
  const auto place = mappings_.insert(mappings_.end(), mapping);
  lock.unlock();
  return {mapping.address, [file = shared_from_this(), place, owns_pages](void* address) {
            const std::scoped_lock lock(Leases::all().mutex);
            if (owns_pages) munmap(address, place->bytes);
            file->mappings_.erase(place);
          }};
}

void StableFile::require_intact() {
  // Every run comes here, so the usual case takes no lock.
  if (is_breaking()) {
    const std::scoped_lock lock(Leases::all().mutex);
    if (is_leased_) end_lease();
  }
  throw_if_lost();
}

void StableFile::require_all_intact() {
  const std::scoped_lock lock(Leases::all().mutex);
  for (StableFile* file : Leases::all().files) {
    if (file->is_breaking()) file->end_lease();
    file->throw_if_lost();
  }
}

bool StableFile::is_breaking() const {
  return is_leased_ && fcntl(descriptor(), F_GETLEASE) != F_RDLCK;
}

void StableFile::end_lease() {
  Descriptor copy;
  try {
    copy = copy_to_memory(descriptor(), size());
  } catch (const std::exception&) {
    is_lost_ = true;
  }
  if (is_lost_ || !remap_from(copy.get())) {
    is_lost_ = true;
    // A run that is under way then reads zeros and fails at its end, where it would have faulted.
    remap_from(-1);
  }
  // The release fails if the kernel has taken the lease away, having waited too long.
  if (fcntl(descriptor(), F_SETLEASE, F_UNLCK) != 0 && has_changed(descriptor(), status_))
    is_lost_ = true;
  if (!is_lost_) dup3(copy.get(), descriptor(), O_CLOEXEC);
  is_leased_ = false;
}

/// Remaps every mapping from `source`, or to zeros for -1. Other threads may keep reading
/// meanwhile.
bool StableFile::remap_from(int source) const {
  const int flags = MAP_PRIVATE | MAP_FIXED | (source < 0 ? MAP_ANONYMOUS : 0);
  return std::ranges::all_of(mappings_, [&](const Mapping& one) {
    return mmap(one.address, one.bytes, PROT_READ, flags, source, one.offset) != MAP_FAILED;
  });
}

void StableFile::throw_if_lost() const {
  if (!is_lost_) return;
  general_error(
      "a model's file was written over while this process was stopped, or had no room for a copy: "
      "drop that model, and open it again");
}

}  // namespace tenon
