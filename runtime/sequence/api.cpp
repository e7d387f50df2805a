// The sequences of a language model's C API. Each owns a key/value cache: on a GPU if the model
// runs there, and else in pages that take memory only once a token is written to them. Rewinding
// just lowers the length, and a step writes only beyond that, so one that fails changes nothing.
//
// The entry (`src/import/decoder/decoder.cpp`) takes all the caches of a step as one vector, with
// an origin for each. That vector spans the addresses from the first cache to the end of the last.

#include "runtime/context.h"
#include "runtime/libc.h"
#include "runtime/tensor.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C functions cannot be inside it.

struct TenonSequence {
  int64_t element_bytes() const { return plan->cache_bits / 8; }
  uint64_t bytes() const { return room * plan->cache_width * element_bytes(); }

  const LanguagePlan* plan;
  const char* library;
  /// Null unless the cache is on a GPU.
  const Lender* lender;
  char* cache;
  int64_t room;
  int64_t length;
};

namespace {

/// Each library has its own copy of this, whose address marks its sequences.
constexpr char kLibrary = 0;
/// A longer prompt is read in pieces, which bounds the working memory.
constexpr int64_t kLongestStep = 512;

template <typename... Arguments>
int refuse(TenonContext* context, Status status, const char* pattern, Arguments... numbers) {
  if constexpr (sizeof...(numbers) == 0) {
    context->fail(status, "%s", pattern);
  } else {
    context->fail(status, pattern, static_cast<long long>(numbers)...);
  }
  return status;
}

bool make_cache(TenonSequence& sequence) {
  if (const Lender* lender = sequence.lender) {
    lender->begin();
    sequence.cache = static_cast<char*>(lender->lend(static_cast<int64_t>(sequence.bytes())));
    lender->finish();
    return sequence.cache != nullptr;
  }
  sequence.cache = os::map_pages(sequence.bytes());
  if (sequence.cache == nullptr) return false;
  os::avoid_huge_pages(sequence.cache, sequence.bytes());
  return os::allow_access(sequence.cache, sequence.bytes(), true);
}

void free_cache(const TenonSequence& sequence) {
  if (sequence.cache == nullptr) return;
  if (sequence.lender == nullptr) return os::unmap_pages(sequence.cache, sequence.bytes());
  sequence.lender->take_back(sequence.cache, static_cast<int64_t>(sequence.bytes()));
}

DLTensor tensor_of(const void* data, uint8_t code, int64_t bits, int32_t rank, int64_t* shape) {
  return {.data = const_cast<void*>(data),
          .device = {kDLCPU, 0},
          .ndim = rank,
          .dtype = {code, static_cast<uint8_t>(bits), 1},
          .shape = shape};
}

/// Tokens for some sequences, each of which has `fed` more than its length says.
struct Step {
  TenonSequence* const* sequences;
  int64_t count;
  int64_t fed;
  const int32_t* tokens;
  int64_t length;
  int64_t rows;
  float* logits;
};

/// `numbers` has room for three for each sequence.
int run_step(TenonContext* context, const Step& step, int64_t* numbers) {
  const TenonSequence& first = *step.sequences[0];
  const auto address = [](const TenonSequence& one) {
    return reinterpret_cast<uintptr_t>(one.cache);
  };
  const TenonSequence* lowest = &first;
  for (int64_t i = 0; i < step.count; ++i) {
    if (address(*step.sequences[i]) < address(*lowest)) lowest = step.sequences[i];
  }
  int64_t* starts = numbers;
  int64_t* origins = starts + step.count;
  int64_t* rooms = origins + step.count;
  int64_t cache_shape[] = {0};
  int64_t keys_shape[] = {0, 0};
  for (int64_t i = 0; i < step.count; ++i) {
    const TenonSequence& one = *step.sequences[i];
    starts[i] = one.length + step.fed;
    origins[i] = static_cast<int64_t>(address(one) - address(*lowest)) / one.element_bytes();
    rooms[i] = one.room;
    const int64_t end = origins[i] + (one.room * one.plan->cache_width);
    if (end > cache_shape[0]) cache_shape[0] = end;
    // Attention takes its ranges from `starts`, so any bound on the keys will do. On a GPU, one
    // that stays the same lets each token replay the launches of the last.
    const bool is_steady = one.lender != nullptr && step.length == 1;
    const int64_t keys = is_steady ? one.room : starts[i] + step.length;
    if (keys > keys_shape[0]) keys_shape[0] = keys;
  }
  DLTensor cache = tensor_of(lowest->cache, kDLFloat, first.plan->cache_bits, 1, cache_shape);
  if (first.lender != nullptr) cache.device = first.lender->device();
  int64_t tokens_shape[] = {step.count, step.length};
  int64_t rows_shape[] = {step.rows, 0};
  int64_t logits_shape[] = {step.count, step.rows, first.plan->vocabulary};
  const DLTensor inputs[] = {tensor_of(step.tokens, kDLInt, 32, 2, tokens_shape),
                             tensor_of(starts, kDLInt, 64, 1, tokens_shape),
                             tensor_of(origins, kDLInt, 64, 1, tokens_shape),
                             tensor_of(rooms, kDLInt, 64, 1, tokens_shape),
                             cache,
                             tensor_of(nullptr, kDLBool, 8, 2, keys_shape),
                             tensor_of(nullptr, kDLBool, 8, 2, rows_shape)};
  // The caller's buffer might lie between two caches, and so seem to overlap an input.
  const bool is_direct = step.count == 1 && step.rows > 0;
  DLTensor output = is_direct ? tensor_of(step.logits, kDLFloat, 32, 3, logits_shape)
                              : DLTensor{.device = {kDLCPU, 0}};
  const int status = tenon_run(context, inputs, &output, 0);
  if (is_direct || status != Success) return status;
  if (step.rows > 0) memcpy(step.logits, output.data, byte_count(output));
  tenon_release(&output);
  return Success;
}

/// Whether one vector can span all the caches, with each at an origin that suits wide accesses.
bool can_span_caches(const TenonContext* context, const Step& step) {
  const Device* device = context->heap.device;
  if (device == nullptr || step.count == 1) return true;
  for (int64_t i = 0; i < step.count; ++i) {
    if (reinterpret_cast<uintptr_t>(step.sequences[i]->cache) % kCacheLine != 0) return false;
  }
  return device->has_flat_addresses();
}

/// Runs the sequences together if they are short, and else one by one, in pieces.
int run_steps(TenonContext* context, const Step& all, int64_t* numbers) {
  const bool is_short = all.length == 1 || all.count * all.length <= kLongestStep;
  if (is_short && can_span_caches(context, all)) return run_step(context, all, numbers);
  const int64_t pieces = ((all.length - 1) / kLongestStep) + 1;
  float* logits = all.logits;
  for (int64_t i = 0; i < all.count; ++i) {
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t begin = all.length * piece / pieces;
      const int64_t end = all.length * (piece + 1) / pieces;
      const int64_t first_row = begin > all.length - all.rows ? begin : all.length - all.rows;
      const int64_t rows = end > first_row ? end - first_row : 0;
      const Step step{all.sequences + i, 1,    begin, all.tokens + (i * all.length) + begin,
                      end - begin,       rows, logits};
      if (const int status = run_step(context, step, numbers); status != Success) return status;
      logits += rows * all.sequences[0]->plan->vocabulary;
    }
  }
  return Success;
}

int check_step(TenonContext* context, const Step& step) {
  if (step.count < 1 || step.length < 1)
    return refuse(context, BadInput, "there are no tokens to feed");
  if (step.rows < 0 || step.rows > step.length)
    return refuse(context, BadInput, "%lld tokens cannot give %lld rows of logits", step.length,
                  step.rows);
  if (step.sequences == nullptr || step.tokens == nullptr ||
      (step.logits == nullptr && step.rows > 0))
    return refuse(context, BadSetup, "the sequences, tokens or logits are NULL");
  for (int64_t i = 0; i < step.count; ++i) {
    const TenonSequence* one = step.sequences[i];
    if (one == nullptr) return refuse(context, BadSetup, "a sequence is NULL");
    if (one->library != &kLibrary)
      return refuse(context, BadSetup, "a sequence is another model's");
    for (int64_t earlier = 0; earlier < i; ++earlier) {
      if (step.sequences[earlier] == one)
        return refuse(context, BadInput, "a sequence is given twice");
    }
    if (step.length > one->room - one->length) {
      return refuse(context, BadInput,
                    "the context is full: it holds %lld tokens, of which %lld are in use, and %lld "
                    "more were given",
                    one->room, one->length, step.length);
    }
  }
  const int64_t vocabulary = step.sequences[0]->plan->vocabulary;
  for (int64_t i = 0; i < step.count * step.length; ++i) {
    if (step.tokens[i] < 0 || step.tokens[i] >= vocabulary)
      return refuse(context, BadInput, "token %lld is not in the vocabulary of %lld",
                    step.tokens[i], vocabulary);
  }
  return Success;
}

}  // namespace

int tenon_create_sequence(TenonContext* context, int64_t room, TenonSequence** sequence,
                          const LanguagePlan* plan) {
  if (sequence != nullptr) *sequence = nullptr;
  if (context == nullptr) return BadSetup;
  context->clear_failure();
  if (sequence == nullptr) return refuse(context, BadSetup, "the place for the sequence is NULL");
  if (room < 0 || room > plan->longest_context)
    return refuse(context, BadInput, "the context cannot be %lld: the model's longest is %lld",
                  room, plan->longest_context);
  const Device* device = context->heap.device;
  TenonSequence made{.plan = plan,
                     .library = &kLibrary,
                     .lender = device != nullptr ? device->to_runtime : nullptr,
                     .room = room > 0 ? room : plan->context};
  if (make_cache(made)) *sequence = allocate_zeroed<TenonSequence>();
  if (*sequence == nullptr) {
    free_cache(made);
    context->fail_to_allocate(static_cast<int64_t>(made.bytes()), "a sequence's cache");
    return OutOfMemory;
  }
  **sequence = made;
  return Success;
}

int64_t tenon_sequence_length(const TenonSequence* sequence) {
  return sequence != nullptr ? sequence->length : 0;
}

int tenon_rewind_sequence(TenonContext* context, TenonSequence* sequence, int64_t position) {
  if (context == nullptr) return BadSetup;
  context->clear_failure();
  if (sequence == nullptr) return refuse(context, BadSetup, "the sequence is NULL");
  if (position < 0 || position > sequence->length)
    return refuse(context, BadInput, "cannot rewind to %lld: the sequence has %lld tokens",
                  position, sequence->length);
  sequence->length = position;
  return Success;
}

int tenon_feed(TenonContext* context, TenonSequence* const* sequences, int64_t count,
               const int32_t* tokens, int64_t length, int64_t rows, float* logits) {
  if (context == nullptr) return BadSetup;
  context->clear_failure();
  const Step step{sequences, count, 0, tokens, length, rows, logits};
  if (const int status = check_step(context, step); status != Success) return status;
  auto* numbers = allocate_zeroed<int64_t>(3 * count);
  if (numbers == nullptr) {
    context->fail_to_allocate(3 * count * int64_t{sizeof(int64_t)}, "a step");
    return OutOfMemory;
  }
  const int status = run_steps(context, step, numbers);
  free(numbers);
  for (int64_t i = 0; status == Success && i < count; ++i) sequences[i]->length += length;
  return status;
}

void tenon_destroy_sequence(TenonSequence* sequence) {
  if (sequence != nullptr) free_cache(*sequence);
  free(sequence);
}
