/* Uses the sessions of the models of `stateful_models`. It writes the outputs of `decoder` to
   outputs.bin, and then its last keys and values. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "counter.h"
#include "decoder.h"
#include "total.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

enum { HEADS = 2, WIDTH = 8, WORDS = 50, STEPS = 150, PROMPT = 3 };

static void check(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, condition);
  exit(1);
}

static const DLTensor kZeroed;
static TenonContext* context;

static DLTensor tensor(void* data, int code, int bits, int rank, int64_t* shape) {
  DLTensor made = kZeroed;
  made.data = data;
  made.device.device_type = kDLCPU;
  made.ndim = rank;
  made.dtype.code = (uint8_t)code;
  made.dtype.bits = (uint8_t)bits;
  made.dtype.lanes = 1;
  made.shape = shape;
  return made;
}

static void write_and_release(DLTensor* output, FILE* file) {
  size_t count = 1;
  for (int axis = 0; axis < output->ndim; ++axis) count *= (size_t)output->shape[axis];
  CHECK(fwrite(output->data, sizeof(float), count, file) == count);
  decoder_release(output);
  CHECK(output->data == NULL);
}

static int feed(TenonSession* session, int64_t* ids, int64_t count, DLTensor* output) {
  int64_t shape[] = {1, 0};
  const DLTensor input = tensor(ids, kDLInt, 64, 2, shape);
  shape[1] = count;
  return decoder_session_run(context, session, &input, output);
}

static int fails(int status, int expected, const char* words) {
  return status == expected && strstr(decoder_error(context), words) != NULL;
}

static void decode(void) {
  int64_t keys[] = {1, HEADS, WIDTH, 0}, values[] = {1, HEADS, 0, WIDTH};
  int64_t prompt[PROMPT] = {0, 1, 2}, bad = WORDS, runs = 0, shape[] = {1, HEADS, 1, WIDTH};
  float result[HEADS * WIDTH];
  DLTensor state[decoder_STATE_COUNT], output = kZeroed;
  TenonOptions options = {sizeof(TenonOptions), 1, NULL, NULL, NULL};
  TenonSession *session, *fork;
  FILE* file = fopen("outputs.bin", "wb");
  options.run_count = &runs;
  CHECK(file != NULL && decoder_create(&options, &context) == 0);
  CHECK(decoder_STATE_COUNT == 2 && decoder_SESSION_INPUTS == 1 && decoder_SESSION_OUTPUTS == 1);

  state[0] = tensor(NULL, kDLFloat, 32, 4, keys);
  state[1] = tensor(NULL, kDLInt, 32, 4, values);
  CHECK(fails(decoder_session_create(context, state, &session), 1, "'values' has type int32"));
  state[1] = tensor(NULL, kDLFloat, 32, 4, shape);
  CHECK(fails(decoder_session_create(context, state, &session), 1, "'values' has no data"));
  CHECK(fails(decoder_session_create(context, NULL, &session), 3, "NULL") && session == NULL);
  state[1].shape = values;
  CHECK(decoder_session_create(context, state, &session) == 0);
  CHECK(fails(decoder_session_run(context, session, NULL, &output), 3, "NULL"));
  CHECK(fails(feed(NULL, prompt, PROMPT, &output), 3, "NULL"));

  CHECK(feed(session, prompt, PROMPT, &output) == 0);
  write_and_release(&output, file);
  for (int64_t step = 0; step < STEPS; ++step) {
    int64_t id = step % WORDS;
    output = step % 2 == 0 ? kZeroed : tensor(result, kDLFloat, 32, 4, shape);
    CHECK(feed(session, &id, 1, &output) == 0 && decoder_error(context)[0] == '\0');
    CHECK(fwrite(output.data, sizeof result, 1, file) == 1);
    decoder_release(&output);
  }
  /* Each of the two times that the stores filled up took one more run. */
  CHECK(runs == 1 + STEPS + 2);

  output = kZeroed;
  CHECK(fails(feed(session, &bad, 1, &output), 1, "out of range") && output.data == NULL);
  CHECK(decoder_session_state(context, session, state) == 0);
  CHECK(decoder_session_create(context, state, &fork) == 0);
  decoder_session_destroy(session);
  CHECK(feed(fork, prompt, 1, &output) == 0);
  write_and_release(&output, file);
  write_and_release(&state[0], file);
  write_and_release(&state[1], file);
  decoder_destroy(context);
  decoder_session_destroy(fork);
  decoder_session_destroy(NULL);
  CHECK(fclose(file) == 0);
}

/* The state is an optional, which starts empty and takes its size from the first input. */
static void add_up(void) {
  float x[] = {1, 2};
  int64_t shape[] = {2};
  const DLTensor input = tensor(x, kDLFloat, 32, 1, shape);
  DLTensor state[total_STATE_COUNT] = {kZeroed, kZeroed};
  TenonSession* session;
  CHECK(total_create(NULL, &context) == 0 && total_SESSION_OUTPUTS == 0);
  CHECK(total_session_create(context, state, &session) == 0);
  for (int step = 0; step < 3; ++step)
    CHECK(total_session_run(context, session, &input, NULL) == 0);
  CHECK(total_session_state(context, session, state) == 0 && *(char*)state[0].data == 1);
  CHECK(((float*)state[1].data)[0] == 3 && ((float*)state[1].data)[1] == 6);
  total_release(&state[0]);
  total_release(&state[1]);
  total_session_destroy(session);
  total_destroy(context);
}

/* Only the module's second entry has state, which starts as every other element of an array. */
static void count(void) {
  int64_t start[] = {10, -1, 20}, shape[] = {2}, strides[] = {2}, sum = 0;
  DLTensor state = tensor(start, kDLInt, 64, 1, shape), output = tensor(&sum, kDLInt, 64, 0, NULL);
  TenonSession* session;
  state.strides = strides;
  CHECK(counter_create(NULL, &context) == 0 && counter_step_SESSION_INPUTS == 0);
  CHECK(counter_session_create_step(context, &state, &session) == 0);
  CHECK(counter_session_run(context, session, NULL, &output) == 0 && sum == 30);
  CHECK(counter_session_run(context, session, NULL, &output) == 0 && sum == 60);
  counter_session_destroy(session);
  counter_destroy(context);
}

static void use_all(void) {
  decode();
  add_up();
  count();
}

#ifdef COUNTS_BYTES
size_t __sanitizer_get_current_allocated_bytes(void);
#else
#define __sanitizer_get_current_allocated_bytes() 0
#endif

int main(void) {
  size_t before;
  use_all();
  before = __sanitizer_get_current_allocated_bytes();
  use_all();
  CHECK(__sanitizer_get_current_allocated_bytes() == before);
  puts("passed");
  return 0;
}
