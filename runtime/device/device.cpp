// The device that a library's contexts share. It is open while any of them lives.

#include "runtime/context.h"
#include "runtime/device/driver.h"

namespace tenon::runtime {
namespace {

/// A device's memory. Small pieces are cut from large allocations, of which a driver allows few,
/// and are reused without waiting, since work is done in order.
class Pool {
 public:
  char* allocate(int64_t bytes) {
    constexpr int64_t kChunk = int64_t{4} << 20;
    const int number = size_class(bytes);
    if (number == kSizes) return driver::allocate(bytes);
    if (driver::List<char*>& spare = spare_[number]; spare.count > 0)
      return spare.items[--spare.count];
    const int64_t size = int64_t{1} << (kLeastBits + number);
    if (left_ < size) {
      char* chunk = driver::allocate(kChunk);
      if (chunk == nullptr || !chunks_.add(chunk)) return nullptr;
      left_ = kChunk;
    }
    return chunks_.items[chunks_.count - 1] + (left_ -= size);
  }

  void release(char* address, int64_t bytes) {
    if (const int number = size_class(bytes); number < kSizes) {
      spare_[number].add(address);
      return;
    }
    driver::wait();
    driver::release(address);
  }

  void clear() {
    for (driver::List<char*>& spare : spare_) spare.clear();
    for (char* chunk : chunks_) driver::release(chunk);
    chunks_.clear();
    left_ = 0;
  }

 private:
  /// Pieces are powers of two, from 256 bytes to 1 MB.
  static constexpr int kLeastBits = 8;
  static constexpr int kSizes = 13;

  static int size_class(int64_t bytes) {
    int number = 0;
    while (number < kSizes && (int64_t{1} << (kLeastBits + number)) < bytes) ++number;
    return number;
  }

  driver::List<char*> spare_[kSizes];
  driver::List<char*> chunks_;
  int64_t left_ = 0;
};

os::Mutex mutex;
int64_t users;
/// The process that has the device open, or 0.
int process;
char* weights;
Pool pool;
char failure[512];
char* fetched;

void shut() {
  driver::wait();
  pool.clear();
  if (weights != nullptr) driver::release(weights);
  free(fetched);
  weights = fetched = nullptr;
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

void end(TenonContext* context) {
  if (!is_forked()) driver::wait();
  if (driver::has_failed()) {
    context->clear_failure();
    context->fail(RegionFailed, "%s", failure);
  }
  unlock();
}

void close() {
  begin();
  if (!is_forked() && --users == 0) shut();
  unlock();
}

void* reserve(int64_t bytes) { return driver::has_failed() ? nullptr : pool.allocate(bytes); }

void* lend(int64_t bytes) {
  void* address = reserve(bytes);
  if (address != nullptr) ++users;
  return address;
}

void take_back(void* address, int64_t bytes) {
  begin();
  if (!is_forked()) {
    // The borrower's streams may still be reading it.
    driver::cuda()->await_all();
    pool.release(static_cast<char*>(address), bytes);
  }
  unlock();
  close();
}

constexpr Device kDevice{reserve,
                         [](void* address, int64_t bytes) {
                           if (!is_forked()) pool.release(static_cast<char*>(address), bytes);
                         },
                         tenon_device_copy,
                         tenon_device_fetch,
                         lend,
                         take_back,
                         driver::cuda,
                         begin,
                         end,
                         close};

void start(const DeviceProgram& program) {
  __atomic_store_n(&process, os::process_id(), __ATOMIC_RELAXED);
  driver::open(program);
  if (!driver::has_failed()) weights = driver::allocate(program.weight_bytes + 1);
  if (!driver::has_failed() && weights == nullptr)
    driver::fail("the GPU has no room for %lld bytes of weights",
                 static_cast<long long>(program.weight_bytes));
  tenon_device_upload(weights, program.weights, program.weight_bytes);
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

void* tenon_device_weights() { return weights; }

void tenon_device_upload(void* target, const void* source, int64_t bytes) {
  if (bytes > 0 && !driver::has_failed())
    driver::upload(static_cast<char*>(target), static_cast<const char*>(source), bytes);
}

void tenon_device_download(void* target, const void* source, int64_t bytes) {
  if (bytes > 0 && !driver::has_failed())
    driver::download(static_cast<char*>(target), static_cast<const char*>(source), bytes);
}

void tenon_device_copy(void* target, const void* source, int64_t bytes) {
  if (bytes > 0 && !driver::has_failed())
    driver::copy(static_cast<char*>(target), static_cast<const char*>(source), bytes);
}

void* tenon_device_output(TenonContext* context, const DLTensor* outputs, int64_t position,
                          int64_t buffer, int64_t bytes) {
  const DLTensor& output = outputs[position];
  if (output.device.device_type != kDLCUDA) return tenon_reserve(context, buffer, bytes, 0);
  void* data = static_cast<char*>(output.data) + output.byte_offset;
  tenon_share(context, buffer, data, nullptr);
  return data;
}

void tenon_device_wait() { driver::wait(); }

const void* tenon_device_fetch(TenonContext* context, const void* source, int64_t bytes) {
  free(fetched);
  fetched = static_cast<char*>(malloc(bytes));
  if (fetched == nullptr) return context->fail_to_allocate(bytes, "a copy from the GPU");
  tenon_device_download(fetched, source, bytes);
  return driver::has_failed() ? context->fail(RegionFailed, "%s", failure) : fetched;
}

int64_t tenon_device_launch(int64_t shader, const int64_t* arguments, int64_t groups,
                            int64_t is_timed) {
  if (groups <= 0 || driver::has_failed()) return 0;
  if (is_timed != 0) return driver::time_launch(shader, arguments, groups);
  driver::launch(shader, arguments, groups);
  return 0;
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
