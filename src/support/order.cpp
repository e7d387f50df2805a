#include "support/order.h"

#include <functional>
#include <queue>

namespace tenon {

std::vector<size_t> dependency_order(const std::vector<std::vector<size_t>>& predecessors) {
  std::vector<std::vector<size_t>> successors(predecessors.size());
  std::vector<size_t> awaited(predecessors.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (size_t item = 0; item < predecessors.size(); ++item) {
    for (const size_t before : predecessors[item]) successors[before].push_back(item);
    awaited[item] = predecessors[item].size();
    if (awaited[item] == 0) ready.push(item);
  }
  std::vector<size_t> order;
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const size_t next : successors[order.back()]) {
      if (--awaited[next] == 0) ready.push(next);
    }
  }
  return order;
}

}  // namespace tenon
