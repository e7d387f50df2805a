#pragma once

#include <map>

#include "graph/graph.h"

namespace tenon {

/// A graph that users run.
struct Entry {
  /// Empty for the one entry of an imported model.
  std::string name;
  Graph graph;
  /// By the name of each input or output that is a data value, its type as JSON.
  /// `docs/artefacts.md` has the form.
  std::map<std::string, std::string> input_types = {};
  std::map<std::string, std::string> output_types = {};
  /// For an entry that `append_in_place` has made, the axis along which each cache grows.
  std::map<std::string, int64_t> caches = {};
};

/// A graph that `Invoke` calls. It sees no symbols but those of its inputs.
struct Function {
  std::string name;
  Graph graph;
};

struct Module {
  std::vector<Entry> entries;
  std::vector<Function> functions = {};

  /// The graphs of the entries, and then those of the functions.
  std::vector<Graph*> graphs();
};

/// A module whose one entry is `graph`.
Module module_of(Graph graph);

}  // namespace tenon
