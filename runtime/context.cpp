#include "runtime/context.h"

#include "runtime/cpu_features.h"
#include "runtime/libc.h"
#include "runtime/seal.h"
#include "runtime/thread_pool.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

constexpr const char* kNoRoomForContext = "out of memory while creating a context";

thread_local char creation_failure[512];

int refuse_creation(Status status, const char* cause, const char* feature = "") {
  int length = 0;
  while (feature[length] != '\0' && feature[length] != ' ') ++length;
  snprintf(creation_failure, sizeof creation_failure, "%s%.*s", cause, length, feature);
  return status;
}

bool make_room(TenonContext* context) {
  const Program& program = *context->program;
  context->list = allocate_zeroed<int64_t>(program.longest_list);
  context->entries = allocate_zeroed<Frame*>(program.entry_count);
  context->calls = allocate_zeroed<TenonCall>(program.region_count);
  if (context->list == nullptr || context->entries == nullptr || context->calls == nullptr)
    return false;
  int64_t inputs = 0;
  for (int64_t entry = 0; entry < program.entry_count; ++entry) {
    if (program.routines[entry].input_count > inputs) inputs = program.routines[entry].input_count;
    context->entries[entry] = new_frame(context, entry);
    if (context->entries[entry] == nullptr) return false;
  }
  context->copies = allocate_zeroed<HeapBuffer>(inputs);
  if (context->copies != nullptr) context->copy_count = inputs;
  return context->copies != nullptr;
}

/// Visits each buffer that is kept from run to run.
template <typename Visit>
void for_each_buffer(TenonContext& context, const Visit& visit) {
  for (int64_t i = 0; i < context.copy_count; ++i) visit(context.copies[i]);
  visit(context.fetched);
  visit(context.scratch);
  visit(context.events);
  visit(context.workspace);
  for (int64_t i = 0; context.entries != nullptr && i < context.program->entry_count; ++i) {
    Frame* frame = context.entries[i];
    for (int64_t j = 0; frame != nullptr && j < frame->routine->buffer_count; ++j)
      visit(frame->buffers()[j]);
  }
}

}  // namespace

// NOLINTNEXTLINE(*-variadic-*)
decltype(nullptr) TenonContext::fail(Status cause, const char* pattern, ...) {
  status = cause;
  const size_t length = strlen(message);
  va_list arguments;
  va_start(arguments, pattern);
  vsnprintf(message + length, sizeof message - length, pattern, arguments);
  va_end(arguments);
  return nullptr;
}

decltype(nullptr) TenonContext::fail_to_allocate(int64_t bytes, const char* purpose) {
  fail(OutOfMemory, "out of memory while running the model: cannot allocate ");
  if (bytes < 0) return fail(OutOfMemory, "so many bytes for %s", purpose);
  return fail(OutOfMemory, "%lld bytes for %s", static_cast<long long>(bytes), purpose);
}

bool TenonContext::may_go_on() {
  work_done = 0;
  if (should_stop == nullptr || should_stop(this) == 0) return true;
  fail(Stopped, "the run was stopped");
  return false;
}

void TenonContext::begin_run() {
  // A size that recurs within this many runs keeps its memory. Any other loses it within twice as
  // many.
  constexpr int64_t kRunsBetweenShrinking = 256;
  work_done = 0;
  entropy = 0;
  follows_caller = false;
  caller = os::current_thread();
  run_number = __atomic_fetch_add(run_count, 1, __ATOMIC_RELAXED);
  if (run_number - last_shrink < kRunsBetweenShrinking) return;
  last_shrink = run_number;
  const int64_t before = heap.held;
  for_each_buffer(*this, [&](HeapBuffer& buffer) { heap.shed_unused(buffer); });
  heap.return_pages(heap.peak - (before - heap.held));
}

void TenonContext::release_memory() {
  event_count = 0;
  for_each_buffer(*this, [&](HeapBuffer& buffer) { heap.assign(buffer); });
  heap.drain();
  heap.return_pages(0);
}

const char* tenon_check_seal(const char* weights, int64_t bytes) {
  Seal seal;
  __builtin_memcpy(&seal, weights + bytes, sizeof seal);
  const auto read = [&](int64_t offset, int64_t /*size*/) { return weights + offset; };
  if (seal.mark == kSealMark && seal.few_samples == sampled_checksum(bytes, kFewSamples, read))
    return nullptr;
  return "the model's weights are damaged, as after an unfinished download";
}

int tenon_create(const TenonOptions* options, TenonContext** context, const Program* program) {
  if (context == nullptr) return refuse_creation(BadSetup, "there is nowhere to put the context");
  *context = nullptr;
  while (const char* missing = first_missing_feature(program->features)) {
    program = program->fallback;
    if (program != nullptr) continue;
    return refuse_creation(
        BadSetup, "the model was compiled for a CPU feature that this one lacks: ", missing);
  }
  for (const auto* check = program->checks; *check != nullptr; ++check) {
    if (const char* cause = (*check)()) return refuse_creation(BadSetup, cause);
  }
  TenonOptions chosen = {};
  if (options != nullptr) {
    // A program built with an earlier header has fewer fields.
    if (options->size < offsetof(TenonOptions, should_stop))
      return refuse_creation(BadSetup, "the options' size is not sizeof(TenonOptions)");
    memcpy(&chosen, options, options->size < sizeof chosen ? options->size : sizeof chosen);
  }
  if (chosen.threads < 0) return refuse_creation(BadSetup, "the number of threads is negative");

  auto* made = allocate_zeroed<TenonContext>();
  if (made == nullptr) return refuse_creation(OutOfMemory, kNoRoomForContext);
  // More threads than CPUs would spin in each other's way, and cut the work into worse tiles.
  const int cpus = chosen.threads == 1 ? 1 : os::usable_cpu_count();
  const int requested = chosen.threads > 0 ? chosen.threads : cpus;
  made->requested_threads = requested < kMostThreads ? requested : kMostThreads;
  made->threads = made->requested_threads < cpus ? made->requested_threads : cpus;
  made->run_count = chosen.run_count != nullptr ? chosen.run_count : &made->own_run_count;
  made->owns_pool = chosen.pool == nullptr;
  made->pool = made->owns_pool ? create_thread_pool() : chosen.pool;
  made->program = program;
  made->should_stop = chosen.should_stop;
  if (made->pool == nullptr || !make_room(made)) {
    tenon_destroy(made);
    return refuse_creation(OutOfMemory, kNoRoomForContext);
  }
  if (const char* cause = nullptr; program->device != nullptr) {
    made->heap.device = program->device->open(program->device, &cause);
    if (made->heap.device == nullptr) {
      tenon_destroy(made);
      return refuse_creation(BadSetup, cause);
    }
  }
  *context = made;
  return Success;
}

void tenon_destroy(TenonContext* context) {
  if (context == nullptr) return;
  if (context->owns_pool && context->pool != nullptr) destroy_thread_pool(context->pool);
  const Device* device = context->heap.device;
  if (device != nullptr) device->begin();
  // A region's state may hold memory or handles of the device, which must still be open.
  for (int64_t i = 0; context->calls != nullptr && i < context->program->region_count; ++i) {
    const TenonCall& call = context->calls[i];
    if (call.release != nullptr)
      device != nullptr ? device->release_region(call) : call.release(call.state);
  }
  context->release_memory();
  for (int64_t i = 0; context->entries != nullptr && i < context->program->entry_count; ++i) {
    if (context->entries[i] != nullptr) free_frame(context->entries[i]);
  }
  context->heap.drain();
  if (device != nullptr) {
    device->end(context);
    device->close();
  }
  free(context->calls);
  free(context->copies);
  free(static_cast<void*>(context->entries));
  free(context->list);
  free(context);
}

const char* tenon_error(const TenonContext* context) {
  return context != nullptr ? context->message : creation_failure;
}

TenonPool* tenon_pool(TenonContext* context) { return context->pool; }

int64_t tenon_run_number(const TenonContext* context) { return context->run_number; }

uint64_t tenon_entropy(TenonContext* context) {
  // Each run asks the system, so there is no state for a fork to copy.
  uint64_t& key = context->entropy;
  if (key == 0 && !os::draw_entropy(key)) {
    // The system has none early in a boot, or in a sandbox that forbids the call.
    key = os::now() ^ (static_cast<uint64_t>(os::process_id()) << 40) ^
          reinterpret_cast<uintptr_t>(context);
  }
  return key;
}

int64_t tenon_threads(const TenonContext* context) { return context->threads; }

int64_t tenon_requested_threads(const TenonContext* context) { return context->requested_threads; }

void tenon_copy(void* target, const void* source, int64_t bytes) { memcpy(target, source, bytes); }

void tenon_say(TenonContext* context, const char* words) { context->fail(BadInput, "%s", words); }

void tenon_say_number(TenonContext* context, int64_t number) {
  context->fail(BadInput, "%lld", static_cast<long long>(number));
}

int64_t tenon_status(const TenonContext* context) { return context->status; }
