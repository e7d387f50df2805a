#include "graph/module.h"

namespace tenon {

std::vector<Graph*> Module::graphs() {
  std::vector<Graph*> all;
  all.reserve(entries.size() + functions.size());
  for (Entry& entry : entries) all.push_back(&entry.graph);
  for (Function& function : functions) all.push_back(&function.graph);
  return all;
}

Module module_of(Graph graph) {
  Module module;
  module.entries.push_back({"", std::move(graph)});
  return module;
}

}  // namespace tenon
