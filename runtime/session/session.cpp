#include "runtime/session/session.h"

#include "runtime/libc.h"
#include "runtime/session/allocator.h"
#include "runtime/session/undo_log.h"
#include "runtime/tensor.h"

namespace tenon::runtime {
namespace {

/// A new store has room for twice its length, and for at least this many positions.
constexpr int64_t kLeastRoom = 64;

/// Successive states share a store, and inputs that one output feeds share that output.
struct SharedTensor {
  DLTensor tensor;
  int64_t holders;
  /// For a store that is overwritten: the steps that have begun to write it, and how to undo the
  /// last.
  int64_t version;
  UndoLog log;
};

/// The value of one input. It is zeroed unless the input is state.
struct Value {
  SharedTensor* shared;
  /// For a cache: the shape of its length's tensor, so `length[0]` positions are in use.
  int64_t length[2];
  int64_t version;

  /// Undoes a step that failed, or whose state the caller has dropped.
  void restore() const {
    if (shared->version == version) return;
    shared->log.undo(shared->tensor);
    shared->version = version;
  }
};

SharedTensor* retain(SharedTensor* shared) {
  __atomic_add_fetch(&shared->holders, 1, __ATOMIC_RELAXED);
  return shared;
}

void release(SharedTensor* shared) {
  if (shared == nullptr || __atomic_sub_fetch(&shared->holders, 1, __ATOMIC_ACQ_REL) > 0) return;
  shared->log.clear();
  discard(shared->tensor);
  free(shared);
}

}  // namespace

struct SessionState {
  /// Whether an input is a cache with spare room.
  bool has_room(int64_t input) const { return has_stores && plan->inputs[input].is_cache(); }

  const SessionPlan* plan;
  /// Indexed by the input's position.
  Value* values;
  /// False before the first run, and with a runner that cannot update in place.
  bool has_stores;
  bool has_appended;
};

namespace {

SessionState* new_state(const Allocator& memory, const SessionPlan& plan) {
  auto* state = memory.zeroed<SessionState>();
  if (state == nullptr) return nullptr;
  *state = {&plan, memory.zeroed<Value>(plan.input_count), false, false};
  if (state->values != nullptr) return state;
  free(state);
  return nullptr;
}

/// Gives `value` a holder with no tensor yet.
DLTensor* new_tensor(const Allocator& memory, Value& value) {
  value.shared = memory.zeroed<SharedTensor>();
  return value.shared != nullptr ? &retain(value.shared)->tensor : nullptr;
}

/// Copies the part of a cache that is in use.
bool compact(const Allocator& memory, DLTensor& target, const Value& cache, int64_t axis,
             Destination where) {
  return memory.resize(target, cache.shared->tensor, {axis, cache.length[0], cache.length[0]},
                       where);
}

/// One run of a session. Its destructor frees whatever has not been handed on.
class Step {
 public:
  Step(const SessionState& state, const SessionRunner& runner, DLTensor* callers_outputs,
       Allocator memory)
      : state_(state),
        plan_(*state.plan),
        runner_(runner),
        callers_outputs_(callers_outputs),
        memory_(memory),
        inputs_(memory.zeroed<DLTensor>(plan_.input_count + plan_.cache_count)),
        temporaries_(memory.zeroed<DLTensor>(plan_.input_count)),
        outputs_(memory.zeroed<DLTensor>(plan_.output_count)),
        roles_(memory.zeroed<Role>(plan_.output_count)) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  ~Step() {
    for (int64_t i = 0; is_allocated() && i < plan_.input_count; ++i) discard(temporaries_[i]);
    for (int64_t i = 0; is_allocated() && i < plan_.output_count; ++i) {
      if (!roles_[i].is_callers) tenon_release(&outputs_[i]);
    }
    free(inputs_);
    free(temporaries_);
    free(outputs_);
    free(roles_);
  }

  SessionState* run(const DLTensor* given) {
    if (!is_allocated() || !gather_inputs(given)) return nullptr;
    // Only the entry knows how much a run adds, and it reports a full store as a bad input. So
    // after any bad input the plain entry runs: it either gives longer caches, or describes the
    // fault in terms of the sizes that the user knows.
    restore_stores();
    int status = state_.has_stores && runner_.can_update ? save_overwritten_rows() : BadInput;
    if (status == Success) status = run_entry(Variant::InPlace);
    const bool has_appended = status == Success;
    if (status == BadInput) restore_stores();
    if (status == BadInput && compact_stores()) status = run_entry(Variant::Plain);
    SessionState* next = status == Success ? next_state(has_appended) : nullptr;
    for (int64_t i = 0, shown = 0; next != nullptr && i < plan_.output_count; ++i) {
      if (roles_[i].is_state) continue;
      callers_outputs_[shown++] = outputs_[i];
      roles_[i].is_callers = true;
    }
    return next;
  }

 private:
  /// What becomes of an output.
  struct Role {
    bool is_state;
    bool is_store;
    /// The session itself reads whether an optional is present.
    bool is_presence;
    bool is_callers;
    /// The next state's holder of it, once there is one.
    SharedTensor* shared;
  };

  bool is_allocated() const {
    return inputs_ != nullptr && temporaries_ != nullptr && outputs_ != nullptr &&
           roles_ != nullptr;
  }

  bool gather_inputs(const DLTensor* given) {
    for (int64_t i = 0; i < plan_.input_count; ++i) {
      const SessionPort& port = plan_.inputs[i];
      Value& value = state_.values[i];
      inputs_[i] = port.is_state() ? value.shared->tensor : *given++;
      if (port.is_state()) {
        roles_[port.source] = {true, port.is_cache() || port.is_overwritten(), port.presence == 0};
      }
      if (state_.has_room(i)) {
        inputs_[plan_.input_count + port.cache] = {
            .device = {kDLCPU, 0}, .ndim = 2, .dtype = {kDLBool, 8, 1}, .shape = value.length};
      }
    }
    const auto size_of = [&](int64_t symbol) { return size_of_symbol(symbol); };
    for (int64_t i = 0; i < plan_.input_count; ++i) {
      if (!plan_.inputs[i].is_absent(&inputs_[i])) continue;
      if (!memory_.placeholder(temporaries_[i], plan_.inputs[i], size_of)) return false;
      inputs_[i] = temporaries_[i];
    }
    return true;
  }

  /// A placeholder must not contradict an input that has the same symbol. If none does, it is 0.
  int64_t size_of_symbol(int64_t symbol) const {
    for (int64_t i = 0; i < plan_.input_count; ++i) {
      const SessionPort& port = plan_.inputs[i];
      const DLTensor& input = inputs_[i];
      if (port.is_absent(&input) || input.ndim != port.rank || input.shape == nullptr ||
          byte_count(input) < 0)
        continue;
      for (int64_t axis = 0; axis < port.rank; ++axis) {
        if (port.shape[axis] != symbol) continue;
        const bool is_room = state_.has_room(i) && axis == port.axis;
        return is_room ? state_.values[i].length[0] : input.shape[axis];
      }
    }
    return 0;
  }

  bool compact_stores() {
    for (int64_t i = 0; i < plan_.input_count; ++i) {
      if (!state_.has_room(i)) continue;
      if (!compact(memory_, temporaries_[i], state_.values[i], plan_.inputs[i].axis,
                   Destination::Beside))
        return false;
      inputs_[i] = temporaries_[i];
    }
    return true;
  }

  void restore_stores() const {
    for (int64_t i = 0; i < plan_.input_count; ++i) {
      if (plan_.inputs[i].is_overwritten()) state_.values[i].restore();
    }
  }

  /// There are at least as many outputs as overwritten stores, so `outputs_` can hold the spans.
  int save_overwritten_rows() {
    if (plan_.overwritten_count == 0) return Success;
    const int status = runner_.run(runner_.self, Variant::Spans, inputs_, outputs_);
    for (int64_t i = 0; status == Success && i < plan_.input_count; ++i) {
      if (!plan_.inputs[i].is_overwritten()) continue;
      SharedTensor& store = *state_.values[i].shared;
      memory_.lacking = store.log.save(store.tensor, outputs_[plan_.inputs[i].spans]);
      if (memory_.lacking != 0) return OutOfMemory;
      ++store.version;
    }
    return status;
  }

  int run_entry(Variant variant) {
    for (int64_t i = 0, shown = 0; i < plan_.output_count; ++i) {
      Role& role = roles_[i];
      const bool is_empty = role.is_store && variant == Variant::InPlace;
      const DLDevice home{role.is_presence || is_empty ? kDLCPU : kResident, 0};
      outputs_[i] = role.is_state ? DLTensor{.device = home} : callers_outputs_[shown++];
      role.is_callers = outputs_[i].data != nullptr;
    }
    return runner_.run(runner_.self, variant, inputs_, outputs_);
  }

  SessionState* next_state(bool has_appended) {
    SessionState* next = new_state(memory_, plan_);
    if (next == nullptr) return nullptr;
    next->has_stores = runner_.can_update && plan_.cache_count + plan_.overwritten_count > 0;
    next->has_appended = has_appended;
    for (int64_t i = 0; i < plan_.input_count; ++i) {
      if (!plan_.inputs[i].is_state() || keep(*next, i)) continue;
      free_session(next);
      return nullptr;
    }
    return next;
  }

  /// Makes an output the next value of the input that it feeds.
  bool keep(const SessionState& next, int64_t input) {
    const SessionPort& port = plan_.inputs[input];
    Value& value = next.values[input];
    DLTensor& output = outputs_[port.source];
    if (next.has_room(input) && next.has_appended) {
      value = {retain(state_.values[input].shared), {output.shape[0], 0}, 0};
      return true;
    }
    if (port.is_overwritten() && next.has_appended) {
      value = {retain(state_.values[input].shared), {}, state_.values[input].version + 1};
      return true;
    }
    SharedTensor*& shared = roles_[port.source].shared;
    if (shared != nullptr) {
      value.shared = retain(shared);
      return true;
    }
    DLTensor* tensor = new_tensor(memory_, value);
    if (tensor == nullptr) return false;
    if (next.has_room(input)) {
      const int64_t length = value.length[0] = output.shape[port.axis];
      const int64_t room = 2 * length > kLeastRoom ? 2 * length : kLeastRoom;
      return memory_.resize(*tensor, output, {port.axis, length, room}, Destination::Beside);
    }
    shared = value.shared;
    *tensor = output;
    output = {.device = {kDLCPU, 0}};
    return true;
  }

  const SessionState& state_;
  const SessionPlan& plan_;
  const SessionRunner& runner_;
  DLTensor* callers_outputs_;
  Allocator memory_;
  /// All the inputs of the in-place variant, of which the plain entry reads the first.
  DLTensor* inputs_;
  /// The placeholders and compacted caches among the inputs, which last for this step only.
  DLTensor* temporaries_;
  DLTensor* outputs_;
  Role* roles_;
};

}  // namespace

bool SessionPort::is_absent(const DLTensor* tensor) const {
  if (presence < 0) return false;
  const DLTensor& flag = tensor[-presence];
  if (flag.data == nullptr) return true;
  // The run refuses a flag that is no boolean scalar.
  return flag.device.device_type == kDLCPU && flag.ndim == 0 && flag.dtype.code == kDLBool &&
         static_cast<const char*>(flag.data)[flag.byte_offset] == 0;
}

SessionState* start_session(const SessionPlan& plan, const DLTensor* initial, int64_t& lacking) {
  const Allocator memory{lacking};
  SessionState* state = new_state(memory, plan);
  for (int64_t i = 0; state != nullptr && i < plan.input_count; ++i) {
    const SessionPort& port = plan.inputs[i];
    if (!port.is_state()) continue;
    const DLTensor* given = initial++;
    DLTensor* own = new_tensor(memory, state->values[i]);
    const auto no_size = [](int64_t /*symbol*/) { return int64_t{0}; };
    if (own != nullptr && (port.is_absent(given) ? memory.placeholder(*own, port, no_size)
                                                 : memory.copy(*own, *given)))
      continue;
    free_session(state);
    return nullptr;
  }
  return state;
}

SessionState* step_session(const SessionState& state, const SessionRunner& runner,
                           const DLTensor* inputs, DLTensor* outputs, int64_t& lacking) {
  return Step(state, runner, outputs, {lacking}).run(inputs);
}

bool read_session(const SessionState& state, DLTensor* copies, int64_t& lacking) {
  const Allocator memory{lacking};
  for (int64_t i = 0, count = 0; i < state.plan->input_count; ++i) {
    const SessionPort& port = state.plan->inputs[i];
    if (!port.is_state()) continue;
    const Value& value = state.values[i];
    value.restore();
    if (!(state.has_room(i) ? compact(memory, copies[count], value, port.axis, Destination::Host)
                            : memory.copy(copies[count], value.shared->tensor))) {
      while (count > 0) tenon_release(&copies[--count]);
      return false;
    }
    ++count;
  }
  return true;
}

bool has_appended(const SessionState& state) { return state.has_appended; }

bool is_on_device(const SessionState& state) {
  for (int64_t i = 0; i < state.plan->input_count; ++i) {
    const SharedTensor* shared = state.values[i].shared;
    if (shared != nullptr && is_resident(shared->tensor)) return true;
  }
  return false;
}

void free_session(SessionState* state) {
  if (state == nullptr) return;
  for (int64_t i = 0; i < state->plan->input_count; ++i) release(state->values[i].shared);
  free(state->values);
  free(state);
}

}  // namespace tenon::runtime
