#pragma once

#include "support/error.h"

namespace tenon {

/// Runs `work`, and puts `context` before the message of any error that it throws.
template <typename Work>
auto with_context(const std::string& context, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw error.within(context);
  }
}

}  // namespace tenon
