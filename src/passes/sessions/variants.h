#pragma once

#include "graph/module.h"

namespace tenon::sessions {

/// The variants of an entry that a session runs. `runtime/session/session.h` has their interfaces.
struct Variants {
  Entry in_place;
  /// Set if some state is overwritten.
  std::optional<Entry> spans;
};

/// Gives nothing unless some of the state, which maps inputs to outputs, can be updated in place.
/// Unless it `may_overwrite`, only caches are.
std::optional<Variants> make_variants(const Entry& entry,
                                      const std::map<std::string, std::string>& state,
                                      bool may_overwrite);

}  // namespace tenon::sessions
