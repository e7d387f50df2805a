#pragma once

// What each GPU API gives the rest of this folder. A library is linked with just one. Work is done
// in the order that it is asked for. After a failure, nothing more is asked until the next run.

#include "runtime/abi.h"
#include "runtime/libc.h"

namespace tenon::runtime::driver {

struct Choice;

/// Offers each device to `choice`, and remembers the one that it prefers.
void survey(Choice& choice);
/// Chooses a device and prepares the shaders. `close` undoes it, even if it failed.
void open(const DeviceProgram& program);
void close();

/// Returns null, without failing the run, if there is no memory. Offsets may be added to the
/// result.
char* allocate(int64_t bytes);
/// The caller has waited for all pending work.
void release(char* address);

void upload(char* target, const char* source, int64_t bytes);
/// The bytes arrive by the end of the next `wait`.
void download(char* target, const char* source, int64_t bytes);
void copy(char* target, const char* source, int64_t bytes);
void launch(int64_t shader, const int64_t* arguments, int64_t groups);
/// Launches and waits, and returns the nanoseconds by the device's own clock.
int64_t time_launch(int64_t shader, const int64_t* arguments, int64_t groups);
void wait();
/// Returns null unless the API is CUDA.
const Cuda* cuda();
/// As `Device::has_flat_addresses`.
bool has_flat_addresses();

// `device.cpp` gives the drivers the following functions.

/// Notes a failure. Only the first one in a run is kept.
[[gnu::format(printf, 1, 2)]] void fail(const char* pattern, ...);
bool has_failed();

/// Fails if the library is missing. It is never closed, since drivers leave threads behind.
void* open_library(const char* name, const char* api);

template <typename Function>
bool find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(os::find_symbol(library, name));
  if (function == nullptr) fail("the GPU's driver is too old: it lacks %s", name);
  return function != nullptr;
}

/// Picks the device with the most merit, among those whose names contain `$TENON_DEVICE`.
struct Choice {
  /// Returns whether this device is the best so far.
  bool consider(const char* name, int merit);

  int best = -1;
  int count = 0;
  /// The names of all the devices, a line each.
  char names[1024] = "";
};

/// Chooses a device by `survey`, and fails if there is none.
bool choose_device(const char* api);

/// Fails if a shader needs more threads or shared memory than these limits.
void check_limits(const DeviceProgram& program, int64_t threads, int64_t shared_bytes);

/// A growing array of plain values.
template <typename T>
struct List {
  bool add(const T& item) {
    if ((count & (count - 1)) == 0) {
      void* more =
          realloc(static_cast<void*>(items), 2 * (count + 1) * sizeof(T));  // NOLINT(*-sizeof-*)
      if (more == nullptr) return false;
      items = static_cast<T*>(more);
    }
    items[count++] = item;
    return true;
  }
  void clear() {
    free(static_cast<void*>(items));
    *this = {};
  }
  T* begin() const { return items; }
  T* end() const { return items + count; }

  T* items = nullptr;
  int64_t count = 0;
};

/// Downloads that reach a staging buffer first, and are passed on once they have been waited for.
class Arrivals {
 public:
  void expect(char* target, const char* staged, int64_t bytes) {
    if (!expected_.add({target, staged, bytes})) fail("out of memory");
  }
  void deliver() {
    for (const Arrival& one : expected_) {
      if (!has_failed()) memcpy(one.target, one.staged, one.bytes);
    }
    expected_.clear();
  }

 private:
  struct Arrival {
    char* target;
    const char* staged;
    int64_t bytes;
  };

  List<Arrival> expected_;
};

}  // namespace tenon::runtime::driver
