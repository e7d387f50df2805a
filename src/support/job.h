#pragma once

// A job is a long piece of the compiler's or the interpreter's work. It runs on a stack of known
// size, can be stopped, and reports a lack of memory as an `Error`.

#include <cstdint>
#include <functional>
#include <new>
#include <stdexcept>
#include <string_view>

#include "support/setting.h"

namespace tenon {

/// Unwinds a job that was told to stop. It is no `Error`, so nothing takes it for the model's
/// fault.
struct Stopped {};

/// Runs `work` on this thread, but on a stack of its own, so that the compiler's recursions do not
/// depend on the thread's. `activity` is as in "compiling the model". `should_stop` may be empty;
/// it is asked often, on this thread.
void run_job(std::string_view activity, const std::function<bool()>& should_stop,
             const std::function<void()>& work);

/// What this thread is doing, as error messages put it.
std::string_view& current_activity();

/// Both overloads throw the `Error` for an allocation that failed.
[[noreturn]] void out_of_memory();
[[noreturn]] void out_of_memory(int64_t bytes, std::string_view purpose);

/// Runs one part of a job, which an error for a lack of memory calls `activity`.
template <typename Work>
auto run_activity(std::string_view activity, const Work& work) {
  const Setting named(current_activity(), activity);
  try {
    return work();
  } catch (const std::bad_alloc&) {
    out_of_memory();
  } catch (const std::length_error&) {
    out_of_memory();
  }
}

/// Whether this thread's job has been told to stop. False outside a job.
bool is_stopping();
/// Throws `Stopped` if the job must stop. This may run Python's signal handlers, so hold no lock.
void check_stop();
/// Calls `check_stop` every 64th time, for loops whose iterations take microseconds or less.
void check_stop_sometimes();

}  // namespace tenon
