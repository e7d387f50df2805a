#pragma once

// Matches and regions as JSON, for back ends that are written in Python.

#include "graph/module.h"
#include "offload/backend.h"

namespace tenon::offload {

struct Description {
  /// `python/tenon/offload/_views.py` reads it.
  std::string json;
  /// By value id, a module with no inputs that computes each constant.
  std::map<int, Module> constants;
};

Description describe(const Match& match);
Description describe(const Region& region);

}  // namespace tenon::offload
