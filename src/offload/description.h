#pragma once

// Matches and regions as JSON, for back ends that are written in Python.

#include "graph/module.h"
#include "offload/backend.h"

namespace tenon::offload {

struct Description {
  /// The description itself, which the Python package `tenon.offload` reads.
  std::string json;
  /// For each constant, by value id, a module with no inputs that computes it.
  std::map<int, Module> constants;
};

Description describe(const Match& match);
Description describe(const Region& region);

}  // namespace tenon::offload
