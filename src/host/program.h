#pragma once

#include "expr/walk.h"
#include "graph/graph.h"
#include "graph/signature.h"
#include "host/memory_plan.h"
#include "loop/loop.h"

namespace tenon::host {

/// Where a tensor lies during a run.
struct Place {
  enum class Space : uint8_t {
    Input,
    Output,
    Weight,
    Slot,  ///< A part of the arena, for a tensor whose size is known on entry.
    Heap,  ///< A reference-counted buffer. An entry keeps those that it owns from run to run.
  };

  Space space;
  /// The number of the input, output, slot or buffer, or the weight's offset in bytes.
  int64_t index;

  bool operator==(const Place&) const = default;
};

using Places = std::vector<Place>;

struct Instruction;
using Instructions = std::vector<Instruction>;

/// Runs all the tasks of a function.
struct Call {
  int function;
  Places arguments;
  // `origins` and `types` serve listings, profiles and messages.
  Origins origins;
  /// The types of the arguments.
  std::vector<TensorType> types;
  /// The call's position among all the program's calls.
  int64_t number;
  /// The number of the tuning task that chose its parameters. A packing has that of the call that
  /// it serves.
  int64_t tuning_task = -1;
  /// With fixed memory, the slot for the function's scratch memory, if it has any.
  std::optional<Place> scratch = {};
  /// The values of the function's symbols, where they are not those symbols themselves.
  Substitution symbols = {};

  /// An expression of the function's, in the caller's terms.
  Expr at_call(const Expr& expr) const { return substitute(expr, symbols); }
};

/// Stops the run unless the boolean at `flag` is true.
struct Check {
  Place flag;
  Message message;
};

/// Binds each symbol to an element of a tensor.
struct Load {
  Place source;
  Exprs symbols;
  /// If the source is an object, its tag is read, which is always in the host's memory.
  bool is_object;
};

/// Makes room in a buffer, which keeps its first `kept` bytes; or allocates an output.
struct Reserve {
  Place place;
  Expr bytes;
  Expr kept = 0;
};

struct Copy {
  Place source;
  Place target;
  Expr target_offset;
  Expr bytes;
};

/// Exchanges the memory of two buffers.
struct Swap {
  Place first;
  Place second;
};

/// Makes a buffer hold the value at `source`, which is no slot, without a copy.
struct Share {
  Place source;
  Place target;
  Expr bytes;
};

/// The fields of an object, or the arguments or results of a call: all their sizes, and their
/// places.
struct Payload {
  Exprs sizes;
  Places values;
};

/// Makes an object, whose tag is the first size.
struct Pack {
  Payload fields;
  Place target;
};

/// Calls a routine. A tail call does not come back.
struct Enter {
  int64_t routine;
  Payload arguments;
  bool is_tail;
  /// The heap buffers that nothing reads afterwards, which a deep recursion should not keep.
  Places dead = {};
};

/// Returns from a routine that is no entry.
struct Leave {
  Payload results;
};

/// Takes a payload into heap buffers: that of `object`, or else the one last passed. Each size is a
/// symbol to bind, or undefined.
struct Receive {
  Payload targets;
  std::optional<Place> object = {};
};

/// Sets the values that symbols will take where a branch or loop next binds them.
struct Assign {
  Exprs symbols;
  Exprs values;
};

/// Binds its symbols after the branch that it takes.
struct Branch {
  Expr condition;
  Exprs binds;
  Instructions then;
  Instructions otherwise;
};

/// Runs its body while `counter` is below `limit`, and the boolean at `flag`, if any, is true. It
/// binds its symbols before each iteration, and after the last.
struct Repeat {
  Expr counter;
  Expr limit;
  std::optional<Place> flag;
  Exprs binds;
  Instructions body;
};

struct Instruction : std::variant<Call, Check, Requirement, Load, Reserve, Copy, Swap, Share, Pack,
                                  Enter, Leave, Receive, Assign, Branch, Repeat> {
  using variant::variant;
};

/// An entry binds its inputs, checks their requirements, reserves one arena for all the slots, and
/// follows the instructions. Any other routine has no ports and no slots.
struct Routine {
  std::string name;
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  EntryPlan entry = {};
  /// For each slot of the arena, the sizes in bytes of the tensors that share it.
  std::vector<Exprs> slots = {};
  int64_t buffer_count = 0;
  Instructions instructions = {};
  /// With fixed memory: the lifetimes of the slots and then of the buffers, which hold one tensor
  /// each.
  std::vector<Lifetime> lifetimes = {};
};

struct Program {
  /// The entries come first.
  std::vector<Routine> routines;
  size_t entry_count = 0;
  std::vector<loop::Function> functions;
  /// Whether the tensors lie in a GPU's memory, and the functions run there.
  bool is_on_device = false;
  /// Whether kernels on a CPU run between guard pages.
  bool is_guarded = false;
  /// Whether random numbers with no seed are drawn as if they had one.
  bool seeds_all = false;
};

/// Prints the routines, without the functions' bodies.
std::string to_string(const Program& program);

}  // namespace tenon::host
