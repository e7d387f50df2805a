#pragma once

#include "graph/graph.h"
#include "graph/signature.h"
#include "loop/loop.h"

namespace tenon::host {

/// Where a tensor lies during a run.
struct Place {
  enum class Space : uint8_t { Input, Output, Weight, Slot };

  Space space;
  /// The number of the input, output or slot, or the weight's offset in bytes.
  int64_t index;
};

/// Runs all the tasks of a function.
struct Call {
  int function;
  std::vector<Place> arguments;
  std::string origin;
};

/// Stops the run unless the boolean at `flag` is true.
struct Check {
  Place flag;
  Message message;
};

using Instruction = std::variant<Call, Check>;

/// What one run does: it binds the inputs, checks the entry's requirements, reserves one arena for
/// all the slots, allocates the outputs, and follows the instructions.
struct Program {
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  EntryPlan entry;
  /// For each slot of the arena, the sizes in bytes of the tensors that it holds in turn.
  std::vector<Exprs> slots;
  std::vector<Instruction> instructions;
  std::vector<loop::Function> functions;
};

/// Leaves out the functions' bodies.
std::string to_string(const Program& program);

}  // namespace tenon::host
