#include "runtime/context.h"

#include "runtime/cpu_count.h"
#include "runtime/cpu_features.h"
#include "runtime/libc.h"
#include "runtime/thread_pool.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

thread_local char creation_failure[128];

int refuse_creation(Status status, const char* cause, const char* feature = "") {
  int length = 0;
  while (feature[length] != '\0' && feature[length] != ' ') ++length;
  snprintf(creation_failure, sizeof creation_failure, "%s%.*s", cause, length, feature);
  return status;
}

}  // namespace

void* Block::reserve(int64_t bytes) {
  if (data == nullptr || bytes > capacity) {
    free(data);
    data = allocate(bytes);
    capacity = bytes;
  }
  return data;
}

decltype(nullptr) TenonContext::fail(Status cause, const char* words) {
  status = cause;
  const size_t length = strlen(message);
  snprintf(message + length, sizeof message - length, "%s", words);
  return nullptr;
}

int tenon_create(const TenonOptions* options, TenonContext** context, const char* features,
                 int64_t input_count) {
  if (context == nullptr) return refuse_creation(BadSetup, "there is nowhere to put the context");
  *context = nullptr;
  if (const char* missing = first_missing_feature(features)) {
    return refuse_creation(
        BadSetup, "the model was compiled for a CPU feature that this one lacks: ", missing);
  }
  TenonOptions chosen = {};
  if (options != nullptr) {
    if (options->size < sizeof chosen)
      return refuse_creation(BadSetup, "the options' size is not sizeof(TenonOptions)");
    chosen = *options;
  }
  if (chosen.threads < 0) return refuse_creation(BadSetup, "the number of threads is negative");

  auto* made = allocate_zeroed<TenonContext>();
  if (made == nullptr) return refuse_creation(OutOfMemory, "out of memory");
  made->threads = chosen.threads > 0 ? chosen.threads : usable_cpu_count();
  if (made->threads > kMostThreads) made->threads = kMostThreads;
  made->owns_pool = chosen.pool == nullptr;
  made->pool = made->owns_pool ? create_thread_pool() : chosen.pool;
  made->copies = allocate_zeroed<Block>(input_count);
  if (made->pool == nullptr || made->copies == nullptr) {
    tenon_destroy(made);
    return refuse_creation(OutOfMemory, "out of memory");
  }
  made->input_count = input_count;
  *context = made;
  return Success;
}

void tenon_destroy(TenonContext* context) {
  if (context == nullptr) return;
  if (context->owns_pool && context->pool != nullptr) destroy_thread_pool(context->pool);
  for (int64_t input = 0; input < context->input_count; ++input) free(context->copies[input].data);
  free(context->copies);
  free(context->scratch.data);
  free(context->arena.data);
  free(context);
}

const char* tenon_error(const TenonContext* context) {
  return context != nullptr ? context->message : creation_failure;
}

TenonPool* tenon_pool(TenonContext* context) { return context->pool; }

void* tenon_reserve(TenonContext* context, int64_t arena_bytes, int64_t scratch_bytes) {
  int64_t all_scratch = 0;
  context->scratch_stride = scratch_bytes;
  if (__builtin_mul_overflow(scratch_bytes, context->threads, &all_scratch) ||
      context->scratch.reserve(all_scratch) == nullptr ||
      context->arena.reserve(arena_bytes) == nullptr) {
    return context->fail(OutOfMemory, "out of memory for inputs of these sizes");
  }
  return context->arena.data;
}

void tenon_say(TenonContext* context, const char* words) { context->fail(BadInput, words); }

void tenon_say_number(TenonContext* context, int64_t number) {
  char digits[24];
  snprintf(digits, sizeof digits, "%lld", static_cast<long long>(number));
  tenon_say(context, digits);
}

int tenon_status(const TenonContext* context) { return context->status; }
