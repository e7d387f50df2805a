#pragma once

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
    Slot,  ///< Part of the arena, for a tensor whose size is known on entry.
    Body,  ///< Holds counted memory, which it may share. An entry keeps its own from run to run.
  };

  Space space;
  /// The number of the input, output, slot or block, or the weight's offset in bytes.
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
  // For people.
  Origins origins;
  /// Of the arguments.
  std::vector<TensorType> types;
  /// Counts the program's calls in their order.
  int64_t number;
  /// Counts the choices of parameters. A packing has that of the call that it serves.
  int64_t task = -1;
  /// With fixed memory, the slot for the function's scratch memory, if it has any.
  std::optional<Place> scratch = {};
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
  /// Then its first word is read, which is always in the host's memory.
  bool is_object;
};

/// Makes room in a block, which keeps its first `kept` bytes; or allocates an output.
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

/// Exchanges the memory of two blocks.
struct Swap {
  Place first;
  Place second;
};

/// Makes a block hold the value at `source`, which is no slot, without a copy.
struct Share {
  Place source;
  Place target;
  Expr bytes;
};

/// Values on their way into an object or to another routine: all their sizes, and where they lie.
struct Bundle {
  Exprs sizes;
  Places values;
};

/// Makes an object, whose tag is the first size.
struct Pack {
  Bundle fields;
  Place target;
};

/// Calls a routine. A tail call does not come back.
struct Enter {
  int64_t routine;
  Bundle arguments;
  bool is_tail;
  /// Blocks that nothing reads afterwards, which a deep recursion should not keep.
  Places dead = {};
};

/// Returns from a routine that is no entry.
struct Leave {
  Bundle results;
};

/// Takes a bundle into blocks: that of an object, or else the one last passed. Each size is a
/// symbol to bind, or undefined.
struct Receive {
  Bundle targets;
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

/// Runs its body while `counter` is below `limit`, and the boolean at `flag`, if any, is true.
/// Binds its symbols before each turn, and after the last.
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
  /// For each slot of the arena, the sizes in bytes of the tensors that it holds in turn.
  std::vector<Exprs> slots = {};
  int64_t block_count = 0;
  Instructions instructions = {};
  /// With fixed memory, those of the slots and then of the blocks, which hold one tensor each.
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

/// Leaves out the functions' bodies.
std::string to_string(const Program& program);

}  // namespace tenon::host
