// The device that a library's contexts share. It is open while any of them lives.

#include "runtime/context.h"
#include "runtime/device/pool.h"
#include "runtime/device/weights.h"

namespace tenon::runtime {
namespace {

struct Loan {
  char* address;
  int64_t bytes;
};

os::Mutex mutex;
int64_t users;
/// The process that has the device open, or 0.
int process;
Pool pool;
/// The CUDA outputs that callers have released, and which their own streams may still be reading.
driver::List<Loan> returned;
char failure[512];

/// Makes the released outputs' memory ready for reuse. That takes a wait for the whole device,
/// which would spoil another thread's capture of a graph. So it is put off until the memory is
/// wanted.
void reclaim_returned() {
  if (returned.count > 0) driver::cuda()->await_all();
  for (const Loan& loan : returned) pool.release(loan.address, loan.bytes);
  returned.clear();
}

void shut() {
  driver::wait();
  reclaim_returned();
  pool.clear();
  release_weights();
  driver::close();
  __atomic_store_n(&process, 0, __ATOMIC_RELAXED);
}

/// A forked child inherits none of a driver's threads and queues, so it cannot use the device.
bool is_forked() {
  const int owner = __atomic_load_n(&process, __ATOMIC_RELAXED);
  return owner != 0 && owner != os::process_id();
}

void begin() {
  // A child does without the mutex, which a run may have held at the fork.
  if (is_forked()) {
    driver::fail("a GPU cannot be used in a process that was forked while it was open");
    return;
  }
  mutex.lock();
  failure[0] = '\0';
}

void unlock() {
  if (!is_forked()) mutex.unlock();
}

void wait() {
  if (!is_forked()) driver::wait();
}

void end(TenonContext* context) {
  wait();
  if (!is_forked()) context->status == OutOfMemory ? pool.trim() : pool.end_run();
  if (driver::has_failed()) {
    context->clear_failure();
    context->fail(RegionFailed, "%s", failure);
  }
  unlock();
}

bool finish() {
  wait();
  const bool is_done = !driver::has_failed();
  unlock();
  return is_done;
}

/// Ends one use of the device, after `last_words`.
template <typename Action>
void leave(const Action& last_words) {
  begin();
  if (is_forked()) return;
  last_words();
  if (--users == 0) shut();
  unlock();
}

void close() {
  leave([] { pool.trim(); });
}

void* reserve(int64_t bytes) { return driver::has_failed() ? nullptr : pool.allocate(bytes); }

void release(void* address, int64_t bytes) {
  if (!is_forked()) pool.release(static_cast<char*>(address), bytes);
}

void release_region(const TenonCall& call) {
  if (!is_forked()) driver::cuda()->release(call);
}

void* lend(int64_t bytes) {
  void* address = reserve(bytes);
  if (address != nullptr) ++users;
  return address;
}

void take_back(void* address, int64_t bytes) {
  leave([&] { release(address, bytes); });
}

void* lend_to_caller(int64_t bytes) {
  if (!driver::has_failed()) reclaim_returned();
  return lend(bytes);
}

void take_back_from_caller(void* address, int64_t bytes) {
  leave([&] {
    returned.add({static_cast<char*>(address), bytes});
    int64_t total = 0;
    for (const Loan& loan : returned) total += loan.bytes;
    if (total <= Pool::kMostSpareBytes) return;
    reclaim_returned();
    pool.trim();
  });
}

void download(void* target, const void* source, int64_t bytes) {
  if (bytes > 0 && !driver::has_failed())
    driver::download(static_cast<char*>(target), static_cast<const char*>(source), bytes);
}

constexpr Lender kToCaller{.device = [] { return DLDevice{kDLCUDA, driver::cuda()->ordinal()}; },
                           .begin = begin,
                           .finish = finish,
                           .lend = lend_to_caller,
                           .take_back = take_back_from_caller,
                           .copy = tenon_device_copy,
                           .download = download};

constexpr Lender kToRuntime{.device = [] { return DLDevice{kResident, 0}; },
                            .begin = begin,
                            .finish = finish,
                            .lend = lend,
                            .take_back = take_back,
                            .copy = tenon_device_copy,
                            .download = download};

constexpr Device kDevice{.allocate = reserve,
                         .release = release,
                         .copy = tenon_device_copy,
                         .wait = wait,
                         .to_caller = &kToCaller,
                         .to_runtime = &kToRuntime,
                         .has_flat_addresses = driver::has_flat_addresses,
                         .release_region = release_region,
                         .cuda = driver::cuda,
                         .begin = begin,
                         .end = end,
                         .close = close};

void start(const DeviceProgram& program) {
  __atomic_store_n(&process, os::process_id(), __ATOMIC_RELAXED);
  driver::open(program);
  upload_weights(program);
  if (driver::has_failed()) shut();
}

}  // namespace

namespace driver {

void fail(const char* pattern, ...) {  // NOLINT(*-variadic-*)
  va_list arguments;
  va_start(arguments, pattern);
  if (!has_failed()) vsnprintf(failure, sizeof failure, pattern, arguments);
  va_end(arguments);
}

bool has_failed() { return failure[0] != '\0'; }

void* open_library(const char* name, const char* api) {
  void* library = os::open_library(name);
  if (library == nullptr) fail("the model needs a driver for %s: %s", api, os::library_error());
  return library;
}

bool Choice::consider(const char* name, int merit) {
  const size_t length = strlen(names);
  snprintf(names + length, sizeof names - length, "%s\n", name);
  const char* wanted = getenv("TENON_DEVICE");
  char place[16];
  snprintf(place, sizeof place, "#%d", count++);
  if (merit <= best || (wanted != nullptr && strstr(name, wanted) == nullptr &&
                        strncmp(place, wanted, sizeof place) != 0))
    return false;
  best = merit;
  return true;
}

bool choose_device(const char* api) {
  Choice choice;
  survey(choice);
  if (choice.names[0] == '\0') fail("there is no %s device", api);
  if (choice.best < 0) fail("no %s device has TENON_DEVICE in its name; see `tenon devices`", api);
  return !has_failed();
}

void check_limits(const DeviceProgram& program, int64_t threads, int64_t shared_bytes) {
  for (int64_t i = 0; i < program.shader_count; ++i) {
    const Shader& shader = program.shaders[i];
    if (shader.threads <= threads && shader.shared_bytes <= shared_bytes) continue;
    fail("the kernel %s needs %d threads and %d bytes of shared memory, but the GPU has %d and %d",
         shader.name, static_cast<int>(shader.threads), static_cast<int>(shader.shared_bytes),
         static_cast<int>(threads), static_cast<int>(shared_bytes));
  }
}

}  // namespace driver
}  // namespace tenon::runtime

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

const Device* tenon_device_open(const DeviceProgram* program, const char** cause) {
  static thread_local char own[sizeof failure];
  begin();
  if (users == 0 && !is_forked()) start(*program);
  const bool is_open = !driver::has_failed();
  users += is_open ? 1 : 0;
  *cause = static_cast<char*>(memcpy(own, failure, sizeof own));
  unlock();
  return is_open ? &kDevice : nullptr;
}

const char* tenon_devices() {
  static thread_local driver::Choice choice;
  begin();
  choice = {};
  // A survey would take the place of the device that is open.
  if (users == 0) driver::survey(choice);
  if (users == 0) driver::close();
  unlock();
  return choice.names;
}
