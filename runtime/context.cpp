#include "runtime/context.h"

#include "runtime/cpu_count.h"
#include "runtime/cpu_features.h"
#include "runtime/libc.h"
#include "runtime/thread_pool.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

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
  context->copies = allocate_zeroed<Block>(inputs);
  if (context->copies != nullptr) context->copy_count = inputs;
  return context->copies != nullptr;
}

}  // namespace

decltype(nullptr) TenonContext::fail(Status cause, const char* words) {
  status = cause;
  const size_t length = strlen(message);
  snprintf(message + length, sizeof message - length, "%s", words);
  return nullptr;
}

int tenon_create(const TenonOptions* options, TenonContext** context, const Program* program) {
  if (context == nullptr) return refuse_creation(BadSetup, "there is nowhere to put the context");
  *context = nullptr;
  while (const char* missing = first_missing_feature(program->features)) {
    program = program->lesser;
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
  if (made == nullptr) return refuse_creation(OutOfMemory, "out of memory");
  made->threads = chosen.threads > 0 ? chosen.threads : usable_cpu_count();
  if (made->threads > kMostThreads) made->threads = kMostThreads;
  made->owns_pool = chosen.pool == nullptr;
  made->pool = made->owns_pool ? create_thread_pool() : chosen.pool;
  made->program = program;
  made->should_stop = chosen.should_stop;
  if (made->pool == nullptr || !make_room(made)) {
    tenon_destroy(made);
    return refuse_creation(OutOfMemory, "out of memory");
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
  for (int64_t i = 0; i < context->copy_count; ++i) context->heap.assign(context->copies[i]);
  context->heap.assign(context->scratch);
  context->heap.assign(context->events);
  const Device* device = context->heap.device;
  if (device != nullptr) device->begin();
  for (int64_t i = 0; context->entries != nullptr && i < context->program->entry_count; ++i) {
    if (context->entries[i] != nullptr) free_frame(context->entries[i]);
  }
  context->heap.assign(context->workspace);
  context->heap.drain();
  if (device != nullptr) {
    device->end(context);
    device->close();
  }
  for (int64_t i = 0; context->calls != nullptr && i < context->program->region_count; ++i) {
    const TenonCall& call = context->calls[i];
    if (call.release != nullptr) call.release(call.state);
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

int64_t tenon_next_run() {
  static int64_t runs = 0;
  return __atomic_fetch_add(&runs, 1, __ATOMIC_RELAXED);
}

int64_t tenon_threads(const TenonContext* context) { return context->threads; }

void tenon_copy(void* target, const void* source, int64_t bytes) { memcpy(target, source, bytes); }

void tenon_say(TenonContext* context, const char* words) { context->fail(BadInput, words); }

void tenon_say_number(TenonContext* context, int64_t number) {
  char digits[24];
  snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number));
  tenon_say(context, digits);
}

int64_t tenon_status(const TenonContext* context) { return context->status; }
