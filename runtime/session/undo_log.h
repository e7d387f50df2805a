#pragma once

#include "runtime/libc.h"
#include "runtime/tensor.h"

namespace tenon::runtime {

/// The rows that a step overwrites in one store, as they were before it. A zeroed log is empty.
class UndoLog {
 public:
  /// Takes over `spans`, and copies the rows that it names. Returns the bytes that it lacked, or 0.
  int64_t save(const DLTensor& store, DLTensor& spans) {
    clear();
    spans_ = spans;
    spans = {.device = {kDLCPU, 0}};
    int64_t total = 0;
    for_each_row(store, [&](char*, int64_t bytes) { total += bytes; });
    char* next = rows_ = static_cast<char*>(allocate(total));
    if (rows_ == nullptr) return total;
    for_each_row(store, [&](const char* row, int64_t bytes) {
      memcpy(next, row, bytes);
      next += bytes;
    });
    return 0;
  }

  /// Writes the rows back.
  void undo(const DLTensor& store) const {
    const char* next = rows_;
    for_each_row(store, [&](char* row, int64_t bytes) {
      memcpy(row, next, bytes);
      next += bytes;
    });
  }

  void clear() {
    tenon_release(&spans_);
    free(rows_);
    *this = {};
  }

 private:
  /// A run skips a row that does not fit the store.
  template <typename Visit>
  void for_each_row(const DLTensor& store, const Visit& visit) const {
    const int64_t element = store.dtype.bits / 8;
    const int64_t size = byte_count(store) / element;
    const auto* span = static_cast<const int64_t*>(spans_.data);
    const int64_t count = span != nullptr ? byte_count(spans_) / int64_t{2 * sizeof(int64_t)} : 0;
    for (int64_t i = 0; i < count; ++i, span += 2) {
      if (span[0] >= 0 && span[0] <= size - span[1])
        visit(static_cast<char*>(store.data) + (span[0] * element), span[1] * element);
    }
  }

  DLTensor spans_;
  char* rows_;
};

}  // namespace tenon::runtime
