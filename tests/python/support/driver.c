/* Runs a model on tensors from standard input, and writes its outputs. The arguments count the
   runs, the inputs, the outputs and the threads, for which 0 is the default. An input is its DLPack
   code, element size, rank and shape, all as int64, and then its data. An output is its rank, shape
   and data. */
#include <stdio.h>
#include <stdlib.h>
#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "model.h"

enum { kMostTensors = 64, kMostAxes = 8, kCacheLineBytes = 64 };

static void take(void* data, size_t bytes) {
  if (fread(data, 1, bytes, stdin) != bytes) exit(2);
}

static size_t bytes_of(const DLTensor* tensor) {
  size_t bytes = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; ++axis) bytes *= (size_t)tensor->shape[axis];
  return bytes;
}

static DLTensor read_tensor(int64_t* shape) {
  int64_t header[3];
  take(header, sizeof header);
  DLDataType type = {(uint8_t)header[0], (uint8_t)(8 * header[1]), 1};
  DLTensor tensor = {NULL, {kDLCPU, 0}, (int32_t)header[2], type, shape, NULL, 0};
  take(shape, sizeof *shape * (size_t)tensor.ndim);
  /* An aligned input keeps the count of tile rows that straddle cache lines repeatable. */
  char* memory = malloc(bytes_of(&tensor) + kCacheLineBytes);
  if (memory == NULL) exit(2);
  tensor.data = memory + (-(uintptr_t)memory % kCacheLineBytes);
  take(tensor.data, bytes_of(&tensor));
  return tensor;
}

static void write_tensor(const DLTensor* tensor) {
  int64_t rank = tensor->ndim;
  fwrite(&rank, sizeof rank, 1, stdout);
  fwrite(tensor->shape, sizeof rank, (size_t)rank, stdout);
  fwrite(tensor->data, 1, bytes_of(tensor), stdout);
}

static int fail(const TenonContext* context) {
  fprintf(stderr, "%s\n", model_error(context));
  return 1;
}

int main(int argc, char** argv) {
  static DLTensor inputs[kMostTensors], outputs[kMostTensors];
  static int64_t shapes[kMostTensors][kMostAxes];
  TenonContext* context;
  if (argc != 5) return 2;
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
  _setmode(_fileno(stdout), _O_BINARY);
#endif
  const TenonOptions options = {.size = sizeof options, .threads = atoi(argv[4])};
  if (model_create(&options, &context) != 0) return fail(NULL);
  for (int run = 0; run < atoi(argv[1]); ++run) {
    for (int i = 0; i < atoi(argv[2]); ++i) inputs[i] = read_tensor(shapes[i]);
    if (model_run(context, inputs, outputs) != 0) return fail(context);
    for (int i = 0; i < atoi(argv[3]); ++i) {
      write_tensor(&outputs[i]);
      model_release(&outputs[i]);
    }
  }
  model_destroy(context);
  return 0;
}
