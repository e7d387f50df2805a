#pragma once

// The loop IR. Its expressions are scalar, and its buffers flat.

#include <string>
#include <variant>
#include <vector>

#include "expr/expr.h"
#include "support/tensor.h"

namespace tenon::loop {

struct Buffer {
  enum class Space : uint8_t {
    ReadOnly,  ///< An argument that nothing writes while the function runs.
    Writable,  ///< An argument.
    /// Of constant size, and kept in registers if its positions are constant. Inactive lanes may be
    /// read and rewritten, so it is padded to whole vectors.
    Stack,
    Scratch,  ///< Private to the thread, or on a GPU to the task.
    /// One index of scratch memory, which is 0 when a thread starts on a call's tasks. By it a task
    /// can tell what the thread's last task has left in scratch memory.
    ThreadTag,
    Padding,  ///< Of constant size, and all `fill`.
    View,     ///< Another buffer's memory from some position on, as a `SetView` sets it.
    Shared,   ///< Of constant size, in the fast memory of a GPU's group of threads.
  };

  std::string name;
  DType dtype;
  Expr size;
  Space space;
  Expr fill = {};
};

struct Statement;
using Body = std::vector<Statement>;

/// Counts `counter`, an axis, up to its extent.
struct For {
  Expr counter;
  Body body;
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

/// Holds for the rest of its block.
struct Let {
  Expr variable;
  Expr value;
  /// For an index: the optimiser is not told how it came about.
  bool is_opaque = false;
};

struct Store {
  int buffer;
  Expr position;
  Expr value;
};

/// For the rest of its block, `view` starts at `position` in `base`, or, where `condition` is
/// false, at the start of `fallback`.
struct SetView {
  int view;
  int base;
  Expr position;
  Expr condition;
  int fallback;
};

/// Asks for an element to be brought into the cache of `level`, 1 or 2. It may lie outside the
/// buffer.
struct Prefetch {
  int buffer;
  Expr position;
  int level;
};

/// No value stays in a vector register across it, so that what follows can have them all.
struct ClobberRegisters {};

/// Each of a group's threads waits for the others, and then sees what they have written.
struct Barrier {};

/// A warp adds the product of 16 x 16 and 16 x 8 float16 to 16 x 8 float32. With `g` its lane over
/// 4, and `t` twice the remainder, a thread has the totals at rows `g` and `g + 8` and columns `t`
/// and `t + 1`. Its words have steps `t` and `t + 1` of: row `g`, row `g + 8`, those two again 8
/// steps on, column `g`, and that 8 steps on.
struct Multiply {
  int totals;
  Integers positions;
  /// They are variables.
  Exprs words;
};

struct Statement : std::variant<For, Lanes, If, Let, Store, SetView, Prefetch, ClobberRegisters,
                                Barrier, Multiply> {
  using variant::variant;
};

/// Runs its body for each value of the axis `task`. Tasks are independent of one another, so any
/// thread may run any of them.
struct Function {
  std::string name;
  std::vector<Buffer> buffers;
  Expr task;
  Body body;
  /// About how many operations on elements all the tasks take, and how many bytes they touch.
  Expr operations;
  Expr bytes;
  /// A call passes the buffers of `arguments`, and then these dimensions.
  Exprs symbols;
  std::vector<int> arguments;
  /// If not empty, the function of a back end that stands in for the body.
  std::string external;
  /// On a GPU, a group of threads runs each task, and this axis tells them apart.
  Expr thread = {};
  /// Whether a CPU is to take denormal operands and results for zero.
  bool flushes_denormals = false;
  /// On a CPU, whether its loops ask now and then if the run is stopped.
  bool polls = false;

  /// Where `buffer` starts in a thread's scratch memory, in bytes.
  Expr scratch_offset(int buffer) const;
  /// What its buffers in one space take, if their sizes are constant.
  int64_t bytes_in(Buffer::Space space) const;
  Expr scratch_bytes() const { return scratch_offset(static_cast<int>(buffers.size())); }
};

/// How many threads a run may use. It may decide how work is cut into tasks, but never a result.
const Expr& thread_count();

std::string to_string(const Function& function);

}  // namespace tenon::loop
