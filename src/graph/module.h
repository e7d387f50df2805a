#pragma once

#include <map>

#include "graph/graph.h"

namespace tenon {

/// A graph that users run.
struct Entry {
  /// Empty for the one entry of an imported model.
  std::string name;
  Graph graph;
  /// By the name of each input or output that is a data value, or holds strings or maps, its type
  /// as JSON. `docs/artefacts.md` has the form.
  std::map<std::string, std::string> input_types = {};
  std::map<std::string, std::string> output_types = {};
  /// For a variant that sessions run: the axis along which each store grows, or else -1.
  std::map<std::string, int64_t> caches = {};
};

/// A graph that `Invoke` calls. It sees no symbols but those of its inputs.
struct Function {
  std::string name;
  Graph graph;
};

/// Marks a module whose one entry is a step of a language model. `runtime/sequence/api.cpp` calls
/// it.
struct Language {
  int64_t vocabulary;
  /// The positions that a sequence holds by default, and the most for which the model is right.
  int64_t context;
  int64_t longest_context;
  /// The cache's type, and its elements for each position.
  DType cache_type;
  int64_t cache_width;
  /// The tokeniser and the chat template, which only Python reads.
  std::string assets;
};

struct Module {
  std::vector<Entry> entries = {};
  std::vector<Function> functions = {};
  std::shared_ptr<const Language> language = nullptr;
  /// The strings that the codes in a tensor of strings stand for; see `import/onnx/strings.h`.
  std::vector<std::string> strings = {};

  /// The graphs of the entries, and then those of the functions.
  std::vector<Graph*> graphs();
};

/// A module whose one entry is `graph`.
Module module_of(Graph graph);

}  // namespace tenon
