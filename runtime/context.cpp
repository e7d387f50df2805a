#include "runtime/context.h"

#include "runtime/cpu_count.h"
#include "runtime/cpu_features.h"
#include "runtime/libc.h"
#include "runtime/thread_pool.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

namespace {

constexpr const char* kNoMemory = "out of memory for tensors of these sizes";

thread_local char creation_failure[128];

int refuse_creation(Status status, const char* cause, const char* feature = "") {
  int length = 0;
  while (feature[length] != '\0' && feature[length] != ' ') ++length;
  snprintf(creation_failure, sizeof creation_failure, "%s%.*s", cause, length, feature);
  return status;
}

}  // namespace

void* Block::reserve(int64_t bytes, int64_t kept) {
  if (data != nullptr && bytes <= capacity) return data;
  void* old = data;
  if (kept == 0) free(old);
  // What is appended to doubles, so that all the copies together take linear time.
  capacity = kept > 0 && bytes / 2 < kept ? 2 * kept : bytes;
  data = allocate(capacity);
  if (kept == 0) return data;
  if (data != nullptr) memcpy(data, old, kept);
  free(old);
  return data;
}

decltype(nullptr) TenonContext::fail(Status cause, const char* words) {
  status = cause;
  const size_t length = strlen(message);
  snprintf(message + length, sizeof message - length, "%s", words);
  return nullptr;
}

int tenon_create(const TenonOptions* options, TenonContext** context, const char* features,
                 int64_t input_count, int64_t block_count) {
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
  made->blocks = allocate_zeroed<Block>(block_count);
  if (made->pool == nullptr || made->copies == nullptr || made->blocks == nullptr) {
    tenon_destroy(made);
    return refuse_creation(OutOfMemory, "out of memory");
  }
  made->input_count = input_count;
  made->block_count = block_count;
  *context = made;
  return Success;
}

void tenon_destroy(TenonContext* context) {
  if (context == nullptr) return;
  if (context->owns_pool && context->pool != nullptr) destroy_thread_pool(context->pool);
  for (int64_t input = 0; input < context->input_count; ++input) free(context->copies[input].data);
  free(context->copies);
  free(context->scratch.data);
  free(context->events.data);
  free(context->frame.data);
  for (int64_t block = 0; block < context->block_count; ++block) free(context->blocks[block].data);
  free(context->blocks);
  free(context);
}

const char* tenon_error(const TenonContext* context) {
  return context != nullptr ? context->message : creation_failure;
}

TenonPool* tenon_pool(TenonContext* context) { return context->pool; }

int64_t* tenon_frame(TenonContext* context, const DLTensor* inputs, DLTensor* outputs,
                     int64_t size) {
  auto* frame = static_cast<int64_t*>(context->frame.reserve(size * int64_t{sizeof(int64_t)}));
  if (frame == nullptr) return context->fail(OutOfMemory, "out of memory");
  frame[kContextRegister] = reinterpret_cast<int64_t>(context);
  frame[kInputsRegister] = reinterpret_cast<int64_t>(inputs);
  frame[kOutputsRegister] = reinterpret_cast<int64_t>(outputs);
  return frame;
}

void* tenon_reserve(TenonContext* context, int64_t block, int64_t bytes, int64_t kept) {
  void* start = context->blocks[block].reserve(bytes, kept);
  return start != nullptr ? start : context->fail(OutOfMemory, kNoMemory);
}

void* tenon_block(const TenonContext* context, int64_t block) {
  return context->blocks[block].data;
}

void tenon_swap(TenonContext* context, int64_t first, int64_t second) {
  const Block held = context->blocks[first];
  context->blocks[first] = context->blocks[second];
  context->blocks[second] = held;
}

void* tenon_reserve_scratch(TenonContext* context, int64_t bytes) {
  int64_t all = 0;
  context->scratch_stride = bytes;
  void* start = __builtin_mul_overflow(bytes, context->threads, &all)
                    ? nullptr
                    : context->scratch.reserve(all);
  context->has_fresh_scratch = start != nullptr && bytes > 0;
  return start != nullptr ? start : context->fail(OutOfMemory, kNoMemory);
}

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
