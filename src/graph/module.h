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
  /// Of an entry that `append_in_place` has made: for each cache, the axis along which it grows.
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

  /// Those of the entries, and then those of the functions.
  std::vector<Graph*> graphs();
};

/// With the graph as its one entry.
Module module_of(Graph graph);

}  // namespace tenon
