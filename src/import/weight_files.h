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
  /// The path of each file that the model names, by that name, less those that are refused. It only
  /// searches the model's bytes, so the model need not be valid, or even exist.
  std::map<std::string, std::string> find_all() const;

 private:
  /// With no link in it. The error leaves naming the file to the caller.
  std::string path_of(const std::string& location) const;

  std::optional<std::string> model_;
  std::map<std::string, Bytes> mapped_;
};

}  // namespace tenon
