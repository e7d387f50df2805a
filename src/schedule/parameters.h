#pragma once

#include <map>
#include <string>

#include "support/tensor.h"

namespace tenon {

/// By name. One that is left out gets its template's preferred value.
using Parameters = std::map<std::string, int64_t>;

struct Decision {
  std::string name;
  int64_t value;
  /// What is legal, given the decisions before it. Sorted.
  Integers choices;
};

/// Answers a template's questions, and keeps them. So a kernel's search space is whatever its
/// template asks.
class Decider {
 public:
  /// If it `adjusts`, an illegal value becomes the nearest legal one. Otherwise it is an error.
  explicit Decider(Parameters given = {}, bool adjusts = false)
      : given_(std::move(given)), adjusts_(adjusts) {}

  /// `preferred` is legal too. `limit` says what bounds the choices.
  int64_t choose(std::string_view name, int64_t preferred, Integers choices,
                 std::string_view limit = "");
  bool flag(std::string_view name, bool preferred);
  /// A figure for a learned cost model.
  void note(std::string_view name, double value);
  /// What has been decided so far.
  Parameters values() const;
  /// Refuses a parameter that was never asked for, unless it adjusts.
  void finish() const;

  /// Each takes the place of the preferred value of that name, if it is legal.
  Parameters preferences;
  /// Comes before each name.
  std::string prefix;
  std::vector<Decision> decisions;
  std::map<std::string, double> notes;

 private:
  Parameters given_;
  bool adjusts_;
};

}  // namespace tenon
