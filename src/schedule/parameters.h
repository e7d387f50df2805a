#pragma once

#include <map>
#include <string>

#include "support/tensor.h"

namespace tenon {

/// A template's tuning parameters, by name. One that is left out gets its preferred value.
using Parameters = std::map<std::string, int64_t>;

struct Decision {
  std::string name;
  int64_t value;
  /// The legal values, in rising order, given the decisions before this one.
  Integers choices;
};

/// Gives a template the value of each tuning parameter that it asks for, and records the decisions.
/// A kernel's search space is therefore whatever its template asks.
class Decider {
 public:
  /// An illegal value in `given` is an error, or with `adjusts` becomes the nearest legal one.
  explicit Decider(Parameters given = {}, bool adjusts = false)
      : given_(std::move(given)), adjusts_(adjusts) {}

  /// Returns the given value of `name`, or else `preferred`, which counts as one of the choices.
  /// `limit` tells the user, in an error, what bounds them.
  int64_t choose(std::string_view name, int64_t preferred, Integers choices,
                 std::string_view limit = "");
  bool flag(std::string_view name, bool preferred);
  /// Records a feature for the tuner's learned cost model.
  void note(std::string_view name, double value);
  /// The values that have been decided so far.
  Parameters values() const;
  /// Refuses a given parameter that the template never asked for, unless the decider adjusts.
  void finish() const;

  /// Values that replace a template's preferred ones, wherever they are legal.
  Parameters preferences;
  /// The prefix of each parameter's name, by which the stages of a chain differ.
  std::string prefix;
  std::vector<Decision> decisions;
  std::map<std::string, double> notes;

 private:
  Parameters given_;
  bool adjusts_;
};

}  // namespace tenon
