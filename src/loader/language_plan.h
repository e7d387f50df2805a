#pragma once

#include <optional>
#include <string_view>

#include "runtime/abi.h"

namespace tenon {

/// Reads the plan from a model's description, if that is a language model's.
std::optional<runtime::LanguagePlan> language_plan_of(std::string_view description);

}  // namespace tenon
