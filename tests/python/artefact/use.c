/* Runs the scenario that its argument names. The model "pick" gives table[ids] for the table
   10, 20, 30, and "twice" doubles a matrix of two columns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pick.h"
#include "twice.h"

#define CHECK(condition) check(condition, #condition, __LINE__)

static void check(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\n", line, condition);
  exit(1);
}

static const DLTensor kUnfilled;
static TenonContext* context;
static int64_t shape[] = {2, 2};
static float numbers[] = {1, 2, 3, 4, 5};

static DLTensor tensor(void* data, int code, int rank, int64_t* sizes) {
  DLTensor made = kUnfilled;
  made.data = data;
  made.device.device_type = kDLCPU;
  made.ndim = rank;
  made.dtype.code = (uint8_t)code;
  made.dtype.bits = 32;
  made.dtype.lanes = 1;
  made.shape = sizes;
  return made;
}

static DLTensor matrix(float* data) { return tensor(data, kDLFloat, 2, shape); }

static int refuses(DLTensor input, DLTensor output, const char* words) {
  return twice_run(context, &input, &output) != 0 && strstr(twice_error(context), words) != NULL;
}

static void callers_buffer(void) {
  float result[] = {-1, -1, -1, -1, -1, -1};
  int64_t strides[] = {1, 2};
  DLTensor input = matrix(numbers), output = matrix(result);
  input.strides = strides;
  input.byte_offset = output.byte_offset = sizeof(float);
  CHECK(twice_run(context, &input, &output) == 0);
  CHECK(result[1] == 4 && result[2] == 8 && result[3] == 6 && result[4] == 10);
  CHECK(result[0] == -1 && result[5] == -1);
  twice_release(&output);
  CHECK(output.data == result);
}

static void filled_output(void) {
  DLTensor input = matrix(numbers), output = kUnfilled;
  CHECK(twice_INPUT_COUNT == 1 && twice_OUTPUT_COUNT == 1);
  CHECK(twice_run(context, &input, &output) == 0);
  CHECK(twice_run(context, &input, &output) == 0);
  twice_destroy(context);
  context = NULL;
  CHECK(output.ndim == 2 && output.shape[0] == 2 && output.shape[1] == 2);
  CHECK(output.dtype.code == kDLFloat && ((float*)output.data)[3] == 8);
  twice_release(&output);
  CHECK(output.data == NULL);
  twice_release(&output);
}

static void errors(void) {
  float result[4];
  int64_t wide[] = {1, 4}, negative[] = {-1, 2};
  DLTensor input = matrix(numbers), output = matrix(result), odd = input;
  CHECK(refuses(tensor(numbers, kDLInt, 2, shape), output, "int32"));
  CHECK(refuses(tensor(numbers, kDLFloat, 1, shape), output, "dimensions"));
  CHECK(refuses(tensor(numbers, kDLFloat, 2, wide), output, "[1,4]"));
  CHECK(refuses(tensor(numbers, kDLFloat, 2, negative), output, "shape"));
  CHECK(refuses(matrix(NULL), output, "no data"));
  CHECK(refuses(input, tensor(result, kDLFloat, 2, wide), "wrong shape"));
  odd.byte_offset = 1;
  CHECK(refuses(odd, output, "aligned"));
  odd = input;
  odd.device.device_type = kDLCUDA;
  CHECK(refuses(odd, output, "memory"));
  odd = output;
  odd.strides = wide;
  CHECK(refuses(input, odd, "contiguous"));
  odd = output;
  odd.data = input.data;
  odd.byte_offset = input.byte_offset + sizeof(float);
  CHECK(refuses(input, odd, "overlaps"));
  CHECK(twice_run(context, NULL, &output) != 0 && twice_run(NULL, &input, &output) != 0);
  CHECK(twice_run(context, &input, &output) == 0 && *twice_error(context) == '\0');
}

static void options(void) {
  TenonOptions chosen = {0};
  TenonContext* other;
  CHECK(twice_create(&chosen, &other) != 0 && other == NULL && strstr(twice_error(NULL), "size"));
  chosen.size = sizeof chosen;
  chosen.threads = -1;
  CHECK(twice_create(&chosen, &other) != 0 && strstr(twice_error(NULL), "threads"));
}

static void two_models(void) {
  int32_t ids[] = {2, 3};
  DLTensor input = tensor(ids, kDLInt, 1, shape), output = kUnfilled;
  TenonContext* other;
  CHECK(pick_create(NULL, &other) == 0);
  CHECK(pick_run(other, &input, &output) != 0 && strstr(pick_error(other), "out of range"));
  CHECK(output.data == NULL);
  ids[1] = 0;
  CHECK(pick_run(other, &input, &output) == 0);
  CHECK(((float*)output.data)[0] == 30 && ((float*)output.data)[1] == 10);
  pick_release(&output);
  pick_destroy(other);
  callers_buffer();
}

/* Does enough work to be split among threads. */
static void pick_many(TenonPool* pool) {
  static int32_t ids[1 << 20];
  int64_t i, count = sizeof ids / sizeof *ids;
  DLTensor input = tensor(ids, kDLInt, 1, &count), output = kUnfilled;
  TenonOptions chosen = {.size = sizeof(TenonOptions), .threads = 3};
  TenonContext* other;
  chosen.pool = pool;
  for (i = 0; i < count; ++i) ids[i] = (int32_t)(i % 3);
  CHECK(pick_create(&chosen, &other) == 0 && pick_pool(other) == pool);
  CHECK(pick_run(other, &input, &output) == 0);
  for (i = 0; i < count; ++i) CHECK(((float*)output.data)[i] == 10 * (ids[i] + 1));
  pick_release(&output);
  pick_destroy(other);
}

static void shared_pool(void) {
  pick_many(twice_pool(context));
  pick_many(twice_pool(context));
}

static int pool_runs;

static void run_backward(TenonPool* pool, int threads, TenonTask task, void* closure,
                         int64_t count) {
  (void)pool;
  ++pool_runs;
  for (; count > 0; --count) task(closure, count - 1, count, (int)(count % threads));
}

static void own_pool(void) {
  TenonPool pool = {run_backward};
  pick_many(&pool);
  CHECK(pool_runs > 0);
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*run)(void);
  } scenarios[] = {{"callers_buffer", callers_buffer},
                   {"filled_output", filled_output},
                   {"errors", errors},
                   {"options", options},
                   {"two_models", two_models},
                   {"shared_pool", shared_pool},
                   {"own_pool", own_pool}};
  size_t i;
  CHECK(argc == 2 && twice_create(NULL, &context) == 0);
  for (i = 0; i < sizeof scenarios / sizeof *scenarios; ++i) {
    if (strcmp(argv[1], scenarios[i].name) != 0) continue;
    scenarios[i].run();
    puts("passed");
  }
  twice_destroy(context);
  return 0;
}
