#pragma once

#include <map>
#include <optional>

#include "support/file.h"

namespace tenon {

/// The files that a model names, each mapped once.
///
/// To keep a model from reading arbitrary files, each must lie in or below the model's folder,
/// after links are followed. If the model is itself a link, its target's folder counts too, since
/// that is how a model hub's cache is laid out.
class WeightFiles {
 public:
  /// A model that came from memory has no path.
  explicit WeightFiles(std::optional<std::string> model) : model_(std::move(model)) {}

  const Bytes& named(const std::string& location);
  /// The path of each file that the model names, by that name, less those that are refused. It only
  /// searches the model's bytes, so the model need not be valid, or even exist.
  std::map<std::string, std::string> find_all() const;

 private:
  /// Resolves a location to a path with no links. The caller adds the file's name to any error.
  std::string path_of(const std::string& location) const;

  std::optional<std::string> model_;
  std::map<std::string, Bytes> mapped_;
};

}  // namespace tenon
