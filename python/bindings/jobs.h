#pragma once

#include <optional>
#include <type_traits>

#include "signals.h"
#include "support/job.h"
#include "unlocked.h"

namespace tenon::python {

/// Returns the result of `work`, which runs without the GIL, as a job that Ctrl-C ends.
template <typename Work>
auto as_job(std::string_view activity, const Work& work) {
  if constexpr (std::is_void_v<std::invoke_result_t<Work>>) {
    const Unlocked unlocked;
    run_job(activity, is_interrupted, work);
  } else {
    std::optional<std::invoke_result_t<Work>> result;
    const Unlocked unlocked;
    run_job(activity, is_interrupted, [&] { result.emplace(work()); });
    return std::move(*result);
  }
}

/// Wraps `function` so that it runs as such a job.
template <typename Result, typename... Arguments>
auto job_for(std::string_view activity, Result (*function)(Arguments...)) {
  return [=](const std::remove_reference_t<Arguments>&... arguments) {
    return as_job(activity, [&] { return function(arguments...); });
  };
}

}  // namespace tenon::python
