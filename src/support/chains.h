#pragma once

#include <utility>

namespace tenon {

/// Deletes a node without recursion or allocation, even if its destructor deletes a chain of other
/// nodes through this function. `Node` must have a member `next_to_delete`, initially null.
template <typename Node>
void delete_iteratively(Node* node) {
  thread_local Node* waiting = nullptr;
  thread_local bool is_deleting = false;
  node->next_to_delete = std::exchange(waiting, node);
  if (std::exchange(is_deleting, true)) return;
  while (waiting != nullptr) delete std::exchange(waiting, waiting->next_to_delete);
  is_deleting = false;
}

}  // namespace tenon
