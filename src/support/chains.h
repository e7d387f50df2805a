#pragma once

#include <utility>

namespace tenon {

/// Deletes a node whose destructor may lead here again, through a chain of any length, without
/// recursion or allocation. `Node` has a member `next_to_delete`, which is null.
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
