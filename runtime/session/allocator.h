#pragma once

// Makes and copies the tensors of a session's state, which may lie on a GPU.

#include "runtime/libc.h"
#include "runtime/tensor.h"

namespace tenon::runtime {

/// Frees a zeroed tensor, or one that the runtime of any version allocated.
inline void discard(DLTensor& tensor) {
  lender_of(tensor) != nullptr ? tenon_release(&tensor) : free(tensor.shape);
}

/// Where a copy is made: in the same memory as its source, or in the CPU's.
enum class Destination : uint8_t { Beside, Host };

/// Each function that fails returns null or false, and notes how many bytes it asked for.
struct Allocator {
  /// A copy has `room` positions along `axis`, and takes the first `length` from its source.
  struct Resizing {
    int64_t axis;
    int64_t length;
    int64_t room;
  };

  template <typename T>
  T* zeroed(int64_t count = 1) const {
    T* memory = allocate_zeroed<T>(count);
    if (memory == nullptr) lacking = count * int64_t{sizeof(T)};
    return memory;
  }

  /// `size_of(axis)` gives the shape. The elements are left undefined.
  template <typename SizeOf>
  bool make(DLTensor& tensor, DLDataType type, int64_t rank, const SizeOf& size_of,
            const Lender* lender = nullptr) const {
    auto* shape = zeroed<int64_t>(rank);
    if (shape == nullptr) return false;
    for (int64_t axis = 0; axis < rank; ++axis) shape[axis] = size_of(axis);
    const bool is_made = allocate_tensor(tensor, type, rank, shape, lender);
    if (!is_made) lacking = byte_count(shape, rank, type.bits);
    free(shape);
    return is_made;
  }

  /// Copies a tensor into the CPU's memory.
  bool copy(DLTensor& target, const DLTensor& source) const {
    if (is_resident(source)) {
      return with_device(lender_of(source), target, [&] {
        const auto size_of = [&](int64_t axis) { return source.shape[axis]; };
        if (!make(target, source.dtype, source.ndim, size_of)) return false;
        lender_of(source)->download(target.data, source.data, byte_count(source));
        return true;
      });
    }
    if (copy_tensor(target, source)) return true;
    lacking = byte_count(source);
    return false;
  }

  /// Copies a row-major tensor that the runtime allocated.
  bool resize(DLTensor& target, const DLTensor& source, Resizing how, Destination where) const {
    const Lender* from = lender_of(source);
    const Lender* to = where == Destination::Beside ? from : nullptr;
    const auto size_of = [&](int64_t i) { return i == how.axis ? how.room : source.shape[i]; };
    return with_device(from, target, [&] {
      if (!make(target, source.dtype, source.ndim, size_of, to)) return false;
      // Each token reads the whole cache, and so would miss the TLB on each small page.
      if (to == nullptr) os::prefer_huge_pages(target.data, byte_count(target));
      if (how.length == 0 || byte_count(source) == 0) return true;
      const int64_t step =
          byte_count(source.shape + how.axis + 1, source.ndim - how.axis - 1, source.dtype.bits);
      const int64_t row_bytes = source.shape[how.axis] * step;
      const int64_t rows = byte_count(source) / row_bytes;
      for (int64_t row = 0; row < rows; ++row) {
        char* copy = static_cast<char*>(target.data) + (row * how.room * step);
        const char* original = static_cast<const char*>(source.data) + (row * row_bytes);
        if (from == nullptr) {
          memcpy(copy, original, how.length * step);
        } else {
          (to != nullptr ? from->copy : from->download)(copy, original, how.length * step);
        }
      }
      return true;
    });
  }

  /// Makes the zeros that stand for a part of an empty optional.
  template <typename SizeOfSymbol>
  bool placeholder(DLTensor& tensor, const SessionPort& port, const SizeOfSymbol& size_of) const {
    const auto size = [&](int64_t i) {
      return port.shape[i] >= 0 ? port.shape[i] : size_of(port.shape[i]);
    };
    if (!make(tensor, port.type(), port.rank, size)) return false;
    memset(tensor.data, 0, byte_count(tensor));
    return true;
  }

  /// Calls `fill`, which makes `target`, while it has the lender's device, if there is one.
  template <typename Fill>
  bool with_device(const Lender* lender, DLTensor& target, const Fill& fill) const {
    if (lender == nullptr) return fill();
    lender->begin();
    const bool is_made = fill();
    if (lender->finish()) return is_made;
    if (is_made) tenon_release(&target);
    lacking = kLostDevice;
    return false;
  }

  int64_t& lacking;
};

}  // namespace tenon::runtime
