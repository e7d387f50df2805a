#include "runtime/context.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

void* tenon_begin_event(TenonContext* context, int64_t call, int64_t operations, int64_t bytes) {
  const int64_t held = context->event_count * int64_t{sizeof(Event)};
  auto* events = static_cast<Event*>(
      context->heap.reserve(context->events, held + int64_t{sizeof(Event)}, held));
  if (events == nullptr) return context->fail_to_allocate(2 * held, "the profile");
  events[context->event_count] = {call, operations, bytes, os::now(), 0};
  return events;
}

void tenon_end_event(TenonContext* context, int64_t nanoseconds) {
  Event& event = static_cast<Event*>(context->events.data)[context->event_count++];
  event.end = nanoseconds < 0 ? os::now() : event.start + nanoseconds;
}

const Event* tenon_events(const TenonContext* context, int64_t* count) {
  *count = context->event_count;
  return static_cast<const Event*>(context->events.data);
}
