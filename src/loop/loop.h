#pragma once

// The loop IR. Its expressions are scalar, and its buffers flat.

#include <string>
#include <variant>
#include <vector>

#include "expr/reducer.h"
#include "graph/thread_count.h"
#include "support/tensor.h"
#include "target/matrix_instruction.h"

namespace tenon::loop {

struct Buffer {
  enum class Space : uint8_t {
    ReadOnly,  ///< An argument that nothing writes while the function runs.
    Writable,  ///< An argument.
    /// A local array of constant size, which stays in registers if its positions are constant.
    /// Inactive lanes may be read and rewritten, so it is padded to whole vectors.
    Stack,
    Scratch,  ///< Memory of any size, private to the thread, or on a GPU to the task.
    /// One index in scratch memory, which is 0 when a thread starts on a call's tasks. A task
    /// stores a tag there to tell the thread's next task what it has left in scratch memory.
    ThreadTag,
    Padding,  ///< A constant-size array in which every element is `fill`.
    View,     ///< Another buffer's memory from some position on, as a `SetView` sets it.
    Shared,   ///< A constant-size array in the shared memory of a GPU's work group.
  };

  std::string name;
  DType dtype;
  Expr size;
  Space space;
  Expr fill = {};
  /// Whether the template places the barriers for this shared buffer. It must if one part is
  /// written while another is read, as the stages of a pipeline are.
  bool is_staged = false;
};

struct Statement;
using Body = std::vector<Statement>;

/// Counts `counter`, an axis, up to its extent.
struct For {
  Expr counter;
  Body body;
  /// For a GPU: how many iterations to unroll. With 0, a short loop is unrolled whole.
  int unroll = 0;
};

/// Runs the body once, on vectors, for all values of the axis `lane`: at least one, and at most
/// `width`. Inside, loops and branches do not depend on the lane.
struct Lanes {
  Expr lane;
  int width;
  Body body;
};

struct If {
  Expr condition;
  Body then;
  Body otherwise;
};

/// Binds `variable` for the rest of the enclosing body.
struct Let {
  Expr variable;
  Expr value;
  /// Hides from LLVM how the value, an index, was computed.
  bool is_opaque = false;
};

struct Store {
  int buffer;
  Expr position;
  Expr value;
};

/// For the rest of the enclosing body, `view` starts at `position` in `base`, or, where `condition`
/// is false, at the start of `fallback`.
struct SetView {
  int view;
  int base;
  Expr position;
  Expr condition;
  int fallback;
};

/// Prefetches an element, which may lie outside the buffer, into the cache of `level`, 1 or 2.
struct Prefetch {
  int buffer;
  Expr position;
  int level;
};

/// No value stays in a vector register across this statement, so the code after it has them all.
struct ClobberRegisters {};

/// Each of a group's threads waits for the others, and then sees what they have written.
struct Barrier {};

/// Within `Lanes`: applies a CPU's matrix instruction, and binds `variable` to the new accumulator
/// for the rest of the enclosing body.
struct Dot {
  Expr variable;
  const MatrixInstruction* instruction;
  Expr lhs;
  Expr rhs;
  Expr accumulator;
  MatrixInstruction::Stage stage = MatrixInstruction::Stage::Whole;
};

/// Within `Lanes`, with as many `vectors` as lanes: binds `variable`, for the rest of the enclosing
/// body, to the vector whose lane `i` is the reduction of all the lanes of `vectors[i]`.
struct ReduceLanes {
  Expr variable;
  Reducer reducer;
  Exprs vectors;
};

/// Within `Lanes`, with as many `vectors` as lanes: binds `variables` for the rest of the enclosing
/// body, so that lane `i` of `variables[j]` is lane `j` of `vectors[i]`.
struct TransposeLanes {
  Exprs variables;
  Exprs vectors;
};

/// A warp applies a tensor core's instruction to accumulators in a buffer, in place.
///
/// Each operand is cut into fragments of 8 rows (for the rhs, 8 columns) by four 32-bit words along
/// K. Of each, thread `t` holds word `t % 4` of row `t / 4`. Of each 8 x 8 block of accumulators,
/// it holds row `t / 4` at column `t % 4 * 2` and the next.
struct Mma {
  const MatrixInstruction* instruction;
  int accumulators;
  /// The thread's accumulators in that buffer, in row-major order.
  Integers positions;
  /// Variables for the thread's lhs words, M varying faster than K, and then for its rhs words.
  Exprs words;
};

// A GPU's thread moves one, two or four words of 32 bits in one access, which is aligned to its
// size. Positions still count the buffer's elements. `words.h` converts between the two.

constexpr int kWordBytes = 4;
constexpr int kWordsOfAChunk = 4;
/// The bytes of the widest access.
constexpr int kChunkBytes = kWordsOfAChunk * kWordBytes;

/// Binds the variables `words` for the rest of the enclosing body. Unless `condition` holds, it
/// reads nothing, and they are 0.
struct LoadWords {
  Exprs words;
  int buffer;
  Expr position;
  Expr condition;
};

struct StoreWords {
  int buffer;
  Expr position;
  Exprs words;
};

/// Starts to copy a chunk from `source` to shared memory. Unless `condition` holds, it reads
/// nothing, and writes the word `fill`. The chunk may arrive at any time until it is awaited, and
/// may be read only after the barrier that follows that.
struct CopyAsync {
  int buffer;
  Expr position;
  int source;
  Expr source_position;
  Expr condition;
  Expr fill;
};

/// Makes a batch of the thread's copies since the last one, even if there are none.
struct CommitCopies {};

/// Waits for all of the thread's batches but the last `pending`.
struct AwaitCopies {
  int pending;
};

/// A warp loads four fragments, as `Mma` describes them, from shared memory. Thread `t` gives the
/// position of row `t % 8` of fragment `t / 8`, and binds its word of each. With `transposes`, the
/// rows in memory are the fragment's columns, of 16 bits.
struct LoadFragments {
  Exprs words;
  int buffer;
  Expr position;
  bool transposes;
};

/// Binds `variable` to the `word` of the thread whose number differs in the bits of `mask`. All the
/// group's threads must take part, and `mask` is below `shuffle_width()`.
struct Shuffle {
  Expr variable;
  Expr word;
  int mask;
};

// A matrix unit, such as Intel's AMX, has `kTileRegisters` numbered registers, each of `kTileRows`
// rows of one cache line. They keep their contents from one statement to the next.

constexpr int kTileRegisters = 8;
constexpr int kTileRows = 16;

struct TileZero {
  int tile;
};

/// Copies a tile from or to rows of a buffer, which lie `stride` elements apart.
struct TileCopy {
  enum class Direction : uint8_t {
    Load,
    Stream,  ///< A load whose rows are the first to leave the first-level cache.
    Store,
  };

  Direction direction;
  int tile;
  int buffer;
  Expr position;
  Expr stride;
};

/// Adds the product of two tiles to a third. A row of `lhs` runs along K. A row of `rhs` has, for
/// each column, a word of neighbours along K.
struct TileProduct {
  const MatrixInstruction* instruction;
  int sums;
  int lhs;
  int rhs;
};

struct Statement
    : std::variant<For, Lanes, If, Let, Store, SetView, Prefetch, ClobberRegisters, Barrier, Dot,
                   ReduceLanes, TransposeLanes, Mma, LoadWords, StoreWords, CopyAsync, CommitCopies,
                   AwaitCopies, LoadFragments, Shuffle, TileZero, TileCopy, TileProduct> {
  using variant::variant;
};

/// The expressions that `statement` evaluates itself, without those in its nested bodies.
Exprs own_expressions(const Statement& statement);
/// The variables that `statement` binds for the rest of the enclosing body.
Exprs bound_variables(const Statement& statement);

/// A read or a write of an element or, if `words` is set, of that many words from there on.
struct Access {
  int buffer;
  Expr position;
  bool is_store = false;
  int64_t words = 0;
};

/// The accesses that `statement` makes itself, without those in its nested bodies or through views.
std::vector<Access> own_accesses(const Statement& statement);

std::vector<Body*> bodies_in(Statement& statement);
std::vector<const Body*> bodies_in(const Statement& statement);

/// Runs its body for each value of the axis `task`. Tasks are independent of one another, so any
/// thread may run any of them.
struct Function {
  std::string name;
  std::vector<Buffer> buffers;
  Expr task;
  Body body;
  /// Estimates of all the tasks' operations on elements, and of the bytes that they touch.
  Expr operations;
  Expr bytes;
  /// A call passes the buffers of `arguments`, and then these dimensions.
  Exprs symbols;
  std::vector<int> arguments;
  /// The name of an offload back end's function that replaces the body, or empty.
  std::string external;
  /// On a GPU, a group of threads runs each task, and this axis tells them apart.
  Expr thread = {};
  /// Whether a CPU is to take denormal operands and results for zero.
  bool flushes_denormals = false;
  /// Whether `approximate_coarsely` may serve, since all that it feeds is rounded to 16 bits.
  bool is_coarse = false;
  /// Whether the loops check now and then if the run has been stopped. Only a CPU's do.
  bool polls = false;
  /// Whether the body uses tile registers. A call then configures them first, and releases them
  /// last, since other libraries share the thread.
  bool uses_tiles = false;

  /// Where `buffer` starts in a thread's scratch memory, in bytes.
  Expr scratch_offset(int buffer) const;
  /// The bytes that the buffers in one space take. Their sizes must be constant.
  int64_t bytes_in(Buffer::Space space) const;
  Expr scratch_bytes() const { return scratch_offset(static_cast<int>(buffers.size())); }
};

/// How many neighbouring threads of a GPU can shuffle, where that is known only to the driver.
const Expr& shuffle_width();

std::string to_string(const Function& function);

}  // namespace tenon::loop
