#pragma once

// Sessions: runs of one entry in which some outputs, the state, become inputs of the next run.
//
// This is the only implementation. An artefact with state links it behind its C API (`api.cpp`).
// The loader links it too, and so serves every executor and every version of an artefact. It needs
// only a table of the entry's ports, and a way to run the entry.
//
// A store is state that a run updates in place. The compiler gives an entry with stores an in-place
// variant (`src/passes/sessions/`), whose interface is part of artefact format 1.
//
// A cache is a store that only grows along one axis, as attention's keys and values do. It has
// spare room along that axis.
//
//   - A cache's input is its store, and the run writes the new elements into it.
//   - After the entry's own inputs comes one more for each cache: an empty `bool[length, 0]`. The
//     length is passed as a size, since that is how an entry binds a symbol.
//   - A cache's output is an empty `[new length, 0]`.
//   - A store with too little room is a bad input.
//
// Any other store has some rows overwritten, and its output is empty. A third variant, with the
// same inputs, tells which rows: for each such store, int64 `[..., 2]` with their flat positions
// and lengths. The session runs it first and saves those rows, so that it can undo a step.
//
// A session asks for its state as `kResident` outputs, so on a GPU the state stays there from the
// first run on. There, only caches are stores.

#include <dlpack/dlpack.h>

namespace tenon::runtime {

enum class Variant : uint8_t { Plain, InPlace, Spans };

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
  /// For a store that is overwritten: the position of its spans among that variant's outputs.
  int64_t spans;

  bool is_state() const { return source >= 0; }
  bool is_cache() const { return cache >= 0; }
  bool is_overwritten() const { return spans >= 0; }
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
  int64_t overwritten_count;
};

/// How a session runs its entry.
struct SessionRunner {
  /// `function(variant, inputs, outputs)` runs a variant of the entry as `tenon_run`
  /// does, and returns a `Status`. In the loader, it may throw instead.
  template <typename Function>
  SessionRunner(Function& function, bool can_update)
      : run([](void* self, Variant variant, const DLTensor* inputs, DLTensor* outputs) -> int {
          return (*static_cast<Function*>(self))(variant, inputs, outputs);
        }),
        self(&function),
        can_update(can_update) {}

  int (*run)(void* self, Variant variant, const DLTensor* inputs, DLTensor* outputs);
  void* self;
  /// False if the entry runs on copies of its inputs, as on another machine.
  bool can_update;
};

/// The state between two runs. A step makes a new one and leaves the old one valid, so a failure,
/// an interrupt or a fork never finds a half-updated state. The two share their stores, so once one
/// of them has been stepped or read, the other may only be freed.
struct SessionState;

// When these fail for lack of memory of their own, they set `lacking` to the bytes that they asked
// for, or to -1 if that number overflows, or to `kLostDevice`. Tensors come in the order of the
// entry's ports.

constexpr int64_t kLostDevice = -2;
constexpr const char* kLostDeviceMessage =
    "the GPU that holds the session's state has failed, or this process was forked from its own";

/// Copies `initial`, whose tensors must be valid and in the CPU's memory. Returns null on failure.
SessionState* start_session(const SessionPlan& plan, const DLTensor* initial, int64_t& lacking);
/// Runs the entry once, and returns the next state or null. `inputs` and `outputs` are those that
/// are not state.
SessionState* step_session(const SessionState& state, const SessionRunner& runner,
                           const DLTensor* inputs, DLTensor* outputs, int64_t& lacking);
/// Fills `copies` with tensors for `tenon_release` to free. On failure it leaves none allocated.
bool read_session(const SessionState& state, DLTensor* copies, int64_t& lacking);
/// Whether the step that made this state wrote to its stores in place.
bool has_appended(const SessionState& state);
/// Whether some of it lies on a GPU. Freeing it then waits for any run that is using that.
bool is_on_device(const SessionState& state);
void free_session(SessionState* state);

}  // namespace tenon::runtime
