#pragma once

// Sessions: runs of one entry in which some outputs, the state, become inputs of the next run.
//
// This is the only implementation. An artefact with state links it behind its C API (`api.cpp`).
// The loader links it too, and so serves every executor and every version of an artefact. It needs
// only a table of the entry's ports, and a way to run the entry.
//
// A cache is state that only grows along one axis, as attention's keys and values do. The session
// holds it in a store, which has spare room along that axis. The compiler gives such an entry an
// appending variant (`src/passes/caches.cpp`), whose interface is part of artefact format 1:
//
//   - A cache's input is its store, and the run writes the new elements into it.
//   - After the entry's own inputs comes one more for each cache: an empty `bool[length, 0]`. The
//     length is passed as a size, since that is how an entry binds a symbol.
//   - A cache's output is an empty `[new length, 0]`.
//   - A store with too little room is a bad input.

#include <dlpack/dlpack.h>

namespace tenon::runtime {

/// One input tensor of an entry. The fields from `presence` on are -1 where they do not apply.
struct SessionPort {
  /// Names the input in messages.
  const char* label;
  /// Each is a size, or the complement of a symbol's number.
  const int64_t* shape;
  int64_t rank;
  /// The DLPack type.
  int64_t code;
  int64_t bits;
  /// For a part of an optional: how many ports earlier its presence flag is.
  int64_t presence;
  /// For state: the position of the output that feeds it.
  int64_t source;
  /// For a cache: the position of its length among the added inputs, and the axis that grows.
  int64_t cache;
  int64_t axis;

  bool is_state() const { return source >= 0; }
  bool is_cache() const { return cache >= 0; }
  DLDataType type() const { return {static_cast<uint8_t>(code), static_cast<uint8_t>(bits), 1}; }
  /// Whether `tensor`, which is this port's in a list of tensors, is part of an empty optional. A
  /// zeroed presence flag counts as false.
  bool is_absent(const DLTensor* tensor) const;
};

/// A plan must outlive the states that are made from it.
struct SessionPlan {
  const SessionPort* inputs;
  int64_t input_count;
  int64_t output_count;
  int64_t cache_count;
};

/// How a session runs its entry.
struct SessionRunner {
  /// `function(appends, inputs, outputs)` runs the entry or its appending variant as `tenon_run`
  /// does, and returns a `Status`. In the loader, it may throw instead.
  template <typename Function>
  SessionRunner(Function& function, bool can_append)
      : run([](void* self, bool appends, const DLTensor* inputs, DLTensor* outputs) -> int {
          return (*static_cast<Function*>(self))(appends, inputs, outputs);
        }),
        self(&function),
        can_append(can_append) {}

  int (*run)(void* self, bool appends, const DLTensor* inputs, DLTensor* outputs);
  void* self;
  /// False if the entry runs on copies of its inputs, as on another machine.
  bool can_append;
};

/// The state between two runs. A step makes a new one and leaves the old one valid, so a failure,
/// an interrupt or a fork never finds a half-updated state. The two share their stores, so only one
/// of them may be stepped further.
struct SessionState;

// When these fail for lack of memory of their own, they set `lacking` to the bytes that they asked
// for, or to -1 if that number overflows. Tensors come in the order of the entry's ports.

/// Copies `initial`, whose tensors must be valid and in the CPU's memory. Returns null on failure.
SessionState* start_session(const SessionPlan& plan, const DLTensor* initial, int64_t& lacking);
/// Runs the entry once, and returns the next state or null. `inputs` and `outputs` are those that
/// are not state.
SessionState* step_session(const SessionState& state, const SessionRunner& runner,
                           const DLTensor* inputs, DLTensor* outputs, int64_t& lacking);
/// Fills `copies` with tensors for `tenon_release` to free. On failure it leaves none allocated.
bool read_session(const SessionState& state, DLTensor* copies, int64_t& lacking);
/// Whether the step that made this state wrote to its caches in place.
bool has_appended(const SessionState& state);
void free_session(SessionState* state);

}  // namespace tenon::runtime
