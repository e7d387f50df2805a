#pragma once

// What the two forms of the GPU's attention template share. `attention.cpp` has the overview.

#include "graph/attention.h"
#include "schedule/gpu/templates.h"
#include "schedule/online_softmax.h"

namespace tenon::gpu {

/// A work group's rows of one group of the attention, and its part of their keys.
struct AttentionTask {
  ScheduleBuilder& builder;
  const Attention& attention;
  Expr group;
  Expr first_row;
  Expr part;
  /// The keys from `begin` up to `end`.
  Expr begin = {};
  Expr end = {};

  /// A row, and the int32 range of the task's keys that it sees.
  struct Row {
    Expr number;
    Expr exists;
    Expr first;
    Expr end;
  };

  /// The task's row `i`. Beyond the last, it stands for that one.
  Row row(const Expr& i) const;
  Expr query(const Expr& row, const Expr& element) const;
  /// Minus infinity if the row does not see the key.
  Expr score(const Expr& product, const Row& row, const Expr& key) const;
  /// Where an element of a row's result lies, in the buffer `result()`.
  Expr result_position(const Row& row, const Expr& element) const;
  int result() const { return static_cast<int>(builder.kernel.buffers.size()) - 1; }

  /// Some keys or values in shared memory, in rows of `width` elements that lie `stride` words
  /// apart. All that lies beyond the real ones is zeros.
  struct Tile {
    DType type;
    int64_t width;
    int64_t stride;
    int buffer;
  };

  /// Its rows are an odd number of chunks, so that neighbouring ones start in different banks.
  Tile add_tile(DType type, int64_t rows, int64_t width) const;
  /// Runs `body` for each block of `length` of the task's keys, with those and their values in
  /// tiles.
  void for_each_block(int64_t length, const Tile& keys, const Tile& values,
                      const std::function<void(const Expr& first)>& body) const;
};

/// The rows of a task, and its threads, with tensor cores.
constexpr int64_t kRowsForTensorCores = 64;
constexpr int kThreadsForTensorCores = 128;
/// A thread's queries and sums would not fit its registers beyond this width.
constexpr int64_t kWidestForTensorCores = 128;

void attend_on_tensor_cores(const AttentionTask& task, const MatrixInstruction& mma);
/// The task has `rows` rows, and takes as many keys at a time.
void attend_in_float32(const AttentionTask& task, int64_t rows);
/// The shared memory that that takes.
int64_t bytes_to_attend_in_float32(const Attention& attention, int64_t rows);

}  // namespace tenon::gpu
