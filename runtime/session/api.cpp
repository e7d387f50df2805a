// The sessions of an artefact's C API: the checks of a caller's arguments, around `session.h`.

#include "runtime/context.h"
#include "runtime/libc.h"
#include "runtime/tensor.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

struct TenonSession {
  const SessionEntry* entry;
  SessionState* state;
};

namespace {

int refuse(TenonContext* context, const char* cause) {
  context->fail(BadSetup, "%s", cause);
  return BadSetup;
}

int lack_memory(TenonContext* context, int64_t bytes) {
  context->clear_failure();
  if (bytes == kLostDevice) {
    context->fail(RegionFailed, "%s", kLostDeviceMessage);
    return RegionFailed;
  }
  context->fail_to_allocate(bytes, "a session's state");
  return OutOfMemory;
}

bool check_state(TenonContext* context, const SessionPlan& plan, const DLTensor* state) {
  for (int64_t i = 0; i < plan.input_count; ++i) {
    const SessionPort& port = plan.inputs[i];
    if (!port.is_state()) continue;
    const DLTensor* tensor = state++;
    if (port.is_absent(tensor)) continue;
    if (is_on_device(*tensor)) {
      context->fail(BadInput, "%s is not in the CPU's memory", port.label);
      return false;
    }
    if (!check_input(context, *tensor, port.label, port.code, port.bits, port.rank)) return false;
  }
  return true;
}

}  // namespace

int tenon_create_session(TenonContext* context, const DLTensor* state, TenonSession** session,
                         const SessionEntry* entry) {
  if (session != nullptr) *session = nullptr;
  if (context == nullptr) return BadSetup;
  context->clear_failure();
  if (session == nullptr || state == nullptr)
    return refuse(context, "the state or the place for the session is NULL");
  if (!check_state(context, entry->plan, state)) return context->status;
  int64_t lacking = sizeof(TenonSession);
  auto* made = allocate_zeroed<TenonSession>();
  if (made != nullptr) *made = {entry, start_session(entry->plan, state, lacking)};
  if (made == nullptr || made->state == nullptr) {
    free(made);
    return lack_memory(context, lacking);
  }
  *session = made;
  return Success;
}

int tenon_run_session(TenonContext* context, TenonSession* session, const DLTensor* inputs,
                      DLTensor* outputs) {
  if (context == nullptr) return BadSetup;
  context->clear_failure();
  if (session == nullptr) return refuse(context, "the session is NULL");
  const SessionEntry& entry = *session->entry;
  if ((inputs == nullptr && entry.given_inputs > 0) ||
      (outputs == nullptr && entry.shown_outputs > 0))
    return refuse(context, "the inputs or outputs are NULL");

  auto run = [&](Variant variant, const DLTensor* all_inputs, DLTensor* all_outputs) {
    return tenon_run(context, all_inputs, all_outputs, entry.routines[static_cast<int>(variant)]);
  };
  int64_t lacking = 0;
  SessionState* next =
      step_session(*session->state, SessionRunner(run, true), inputs, outputs, lacking);
  if (next == nullptr) return lacking != 0 ? lack_memory(context, lacking) : context->status;
  free_session(session->state);
  session->state = next;
  return Success;
}

int tenon_read_session(TenonContext* context, const TenonSession* session, DLTensor* state) {
  if (context == nullptr) return BadSetup;
  context->clear_failure();
  if (session == nullptr || state == nullptr)
    return refuse(context, "the session or the place for its state is NULL");
  int64_t lacking = 0;
  return read_session(*session->state, state, lacking) ? Success : lack_memory(context, lacking);
}

void tenon_destroy_session(TenonSession* session) {
  if (session != nullptr) free_session(session->state);
  free(session);
}
