// `malloc` for WebAssembly: segregated fits with boundary tags, over the pages that it adds to the
// memory. Only the thread that calls the model allocates, so there is no lock.

#include "runtime/libc.h"

namespace tenon::runtime {
namespace {

constexpr uint64_t kPageBytes = 65536;
constexpr int kBins = 32;

/// The header of a block. Blocks lie end to end, and an empty one that is never free ends them.
/// Each one's data starts at a cache line, and its size is a multiple of that.
struct Block {
  Block* at(size_t offset) {
    return reinterpret_cast<Block*>(reinterpret_cast<char*>(this) + offset);
  }
  Block* after() { return at(bytes); }
  bool is_free() const { return link != nullptr; }

  /// It includes the header.
  size_t bytes;
  /// The block that ends where this one starts, or null.
  Block* before;
  /// In a free block: the next of its bin, and the pointer that points to this one.
  Block* next;
  Block** link;
};

/// Bin `i` lists the free blocks of at least 2^i bytes, and less than twice that.
Block* bins[kBins];
Block* last;

int bin_of(size_t bytes) { return kBins - 1 - __builtin_clz(bytes); }

void take_from_bin(Block* block) {
  *block->link = block->next;
  if (block->next != nullptr) block->next->link = block->link;
  block->link = nullptr;
}

void resize(Block* block, size_t bytes) {
  block->bytes = bytes;
  block->after()->before = block;
}

/// Joins a block to its free neighbours, and returns the result.
Block* release(Block* block) {
  if (Block* after = block->after(); after->is_free()) {
    take_from_bin(after);
    resize(block, block->bytes + after->bytes);
  }
  if (Block* before = block->before; before != nullptr && before->is_free()) {
    take_from_bin(before);
    resize(before, before->bytes + block->bytes);
    block = before;
  }
  block->link = &bins[bin_of(block->bytes)];
  block->next = *block->link;
  *block->link = block;
  if (block->next != nullptr) block->next->link = &block->next;
  return block;
}

/// Any block of a later bin fits. The first bin is searched only briefly, to bound the time.
Block* find_free(size_t bytes) {
  constexpr int kMostTries = 16;
  for (int bin = bin_of(bytes); bin < kBins; ++bin) {
    Block* block = bins[bin];
    for (int tries = 0; block != nullptr && tries < kMostTries; block = block->next, ++tries) {
      if (block->bytes >= bytes) return block;
    }
  }
  return nullptr;
}

/// Returns a free block of at least this size at the end of the memory, or null.
Block* grow(size_t bytes) {
  // Each growth makes JavaScript's views of the memory anew, so it takes at least this much.
  constexpr uint64_t kLeastPages = 16;
  const Block* tail = last != nullptr ? last->before : nullptr;
  const size_t held = tail != nullptr && tail->is_free() ? tail->bytes : 0;
  const uint64_t pages = ((bytes > held ? bytes - held : 0) / kPageBytes) + 1 + kLeastPages;
  const size_t old_pages = __builtin_wasm_memory_grow(0, pages);
  if (old_pages == SIZE_MAX) return nullptr;
  const auto header_before = [](uint64_t address) {
    return reinterpret_cast<Block*>(address - sizeof(Block));  // NOLINT(performance-no-int-to-ptr)
  };
  // New pages are zeros, so neither header is free, and the first has none before it.
  Block* block = last != nullptr ? last : header_before((old_pages * kPageBytes) + kCacheLine);
  last = header_before((old_pages + pages) * kPageBytes);
  resize(block, reinterpret_cast<char*>(last) - reinterpret_cast<char*>(block));
  return release(block);
}

}  // namespace

void* os::allocate_aligned(size_t bytes, size_t /*alignment*/) { return malloc(bytes); }

}  // namespace tenon::runtime

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

void* malloc(size_t size) {
  if (size > SIZE_MAX - kPageBytes) return nullptr;
  const size_t bytes = (size + sizeof(Block) + kCacheLine - 1) / kCacheLine * kCacheLine;
  Block* block = find_free(bytes);
  if (block == nullptr) block = grow(bytes);
  if (block == nullptr) return nullptr;
  take_from_bin(block);
  if (const size_t spare = block->bytes - bytes; spare > 0) {
    resize(block, bytes);
    block->after()->link = nullptr;
    resize(block->after(), spare);
    release(block->after());
  }
  return block + 1;
}

void free(void* memory) {
  if (memory != nullptr) release(static_cast<Block*>(memory) - 1);
}
