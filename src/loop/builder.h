#pragma once

#include <functional>

#include "expr/arithmetic.h"
#include "loop/loop.h"

namespace tenon::loop {

/// Writes a function a statement at a time. Loops and branches that are decided at compile time
/// leave nothing behind.
class Builder {
 public:
  using Emit = std::function<void()>;
  using CountedBody = std::function<void(const Expr&)>;

  int add_buffer(std::string name, DType dtype, const Expr& size, Buffer::Space space);
  int add_padding(const Expr& fill, const Expr& size);
  /// Adds shared words whose barriers the template places.
  int add_staged(std::string name, int64_t words);
  Buffer::Space space(int buffer) const { return function_.buffers[buffer].space; }
  DType dtype(int buffer) const { return function_.buffers[buffer].dtype; }
  Expr load(int buffer, const Expr& position) const;

  /// Makes a task for each point of `extents`, and returns its coordinates. Call it only once.
  Exprs tasks(const Exprs& extents);
  /// Makes a GPU run each task in a group of `count` threads, and returns the thread's number.
  Expr threads(int count) { return function_.thread = axis("thread", count); }
  void loop(const std::string& name, const Expr& extent, const CountedBody& body, int unroll = 0);
  /// Nests a loop for each of `axes`, with the first outermost.
  void loops(const Exprs& axes, const std::function<void(const Exprs&)>& body);
  void lanes(int width, const Expr& count, const CountedBody& body);
  void when(const Expr& condition, const Emit& then, const Emit& otherwise = [] {});

  /// Covers `extent` with steps of `vectors` whole vectors, then of one, then with a partial one.
  /// The body runs in lanes, for the elements `start + v * width + lane`, with `v` below its count.
  void vector_loop(const Expr& extent, int width, int vectors,
                   const std::function<void(const Expr& start, int count, const Expr& lane)>& body);

  /// Calls `body` in lanes for each element, and for some twice: the last vector overlaps the one
  /// before, since masked stores are slow on some processors. Where there is room, one iteration
  /// takes `vectors` vectors, whose interleaved instructions hide one another's latency.
  void overlapping_loop(const Expr& extent, int width, int vectors, const CountedBody& body);

  /// Computes a value here, once.
  Expr let(const std::string& name, const Expr& value);
  /// Like `let`, for an index that the caller knows to lie in `[0, extent)`.
  Expr let_below(const std::string& name, const Expr& value, const Expr& extent);
  /// Like `let`, for an index whose derivation LLVM must not see.
  Expr let_opaque(const std::string& name, const Expr& value);
  void store(int buffer, const Expr& position, const Expr& value);
  /// Adds a view of `base`, as `SetView` describes.
  int view(int base, const Expr& position, const Expr& condition = boolean(true),
           int fallback = -1);
  /// Points an existing view at `position` in `base`.
  void repoint(int view, int base, const Expr& position);
  /// Makes a view read its memory as elements of another type.
  void retype(int view, DType dtype) { function_.buffers[view].dtype = dtype; }
  void prefetch(int buffer, const Expr& position, int level);

  /// Applies a CPU's matrix instruction here, and returns the new accumulator.
  Expr dot(const MatrixInstruction& instruction, const Expr& lhs, const Expr& rhs,
           const Expr& accumulator,
           MatrixInstruction::Stage stage = MatrixInstruction::Stage::Whole);
  /// Adds a `ReduceLanes`, and returns its result.
  Expr reduce_lanes(Reducer reducer, const Exprs& vectors);
  /// Adds a `TransposeLanes`, and returns its variables.
  Exprs transpose_lanes(const Exprs& vectors);
  /// Adds a statement that has no function of its own here.
  void add(Statement statement) { function_.body.push_back(std::move(statement)); }
  /// These three add the statement of their name, and return its variables.
  Exprs load_words(int buffer, const Expr& position, int64_t count,
                   const Expr& condition = boolean(true));
  Exprs load_fragments(int buffer, const Expr& position, bool transposes = false);
  /// The value may have any type of 4 or 8 bytes.
  Expr shuffle(const Expr& value, int mask);
  /// Adds a `TileZero`, `TileCopy` or `TileProduct`.
  void on_tiles(Statement statement) {
    function_.uses_tiles = true;
    function_.body.push_back(std::move(statement));
  }
  /// Sets `Function::is_coarse`.
  void allow_coarse_functions() { function_.is_coarse = true; }
  void clobber_registers() { function_.body.emplace_back(ClobberRegisters{}); }

  Function finish(const Exprs& symbols) &&;

 private:
  Body record(const Emit& body);

  Function function_;
};

}  // namespace tenon::loop
