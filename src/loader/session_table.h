#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/session/session.h"

namespace tenon {

/// The plan of one entry's sessions, read from a model's description. The loader follows it, and
/// the compiler writes it into an artefact.
class SessionTable {
 public:
  SessionTable(std::string_view description, size_t entry);
  SessionTable(SessionTable&&) = default;

  const runtime::SessionPlan& plan() const { return plan_; }

  size_t entry;
  /// Empty for the one entry of an imported model.
  std::string entry_name;
  /// The positions of the entry's inputs that are state, and of the inputs and outputs that are
  /// not.
  std::vector<size_t> state_inputs;
  std::vector<size_t> given_inputs;
  std::vector<size_t> shown_outputs;

 private:
  // The plan points into these.
  std::vector<runtime::SessionPort> ports_;
  std::vector<std::string> labels_;
  std::vector<std::vector<int64_t>> shapes_;
  runtime::SessionPlan plan_{};
};

/// A table for each entry for which the artefact's C API has sessions.
std::vector<SessionTable> exported_sessions(std::string_view description);

/// The name of a variant of an entry. No entry of the user's can have a name that starts with a
/// digit.
inline std::string variant_name(size_t entry, runtime::Variant variant) {
  return std::to_string(entry) + (variant == runtime::Variant::Spans ? "_spans" : "");
}

}  // namespace tenon
