#pragma once

#include <map>
#include <optional>

#include "support/file.h"

namespace tenon {

/// The files that a model names, each mapped once.
///
/// A model may not read what its author has no business with, so each must lie in the model's
/// folder or below it, links followed. If the model is itself a link, the folder of its target
/// counts too: that is how a hub's cache is laid out.
class WeightFiles {
 public:
  /// A model that came from memory has no path.
  explicit WeightFiles(std::optional<std::string> model) : model_(std::move(model)) {}

  const Bytes& named(const std::string& location);
  /// With no link in it. The error leaves naming the file to the caller.
  std::string path_of(const std::string& location) const;

 private:
  std::optional<std::string> model_;
  std::map<std::string, Bytes> mapped_;
};

}  // namespace tenon
