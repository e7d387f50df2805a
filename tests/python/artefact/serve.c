/* Several threads run the model "cnn" on batches of changing size, each with its own context, and
   all with one pool. Each row of each result must equal that of a run of the whole batch. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cnn.h"

enum { kCallers = 4, kRuns = 40, kBatch = 6, kPixels = 3 * 20 * 20, kClasses = 10 };

static float images[kBatch * kPixels];
static DLTensor expected;
static TenonOptions options = {.size = sizeof(TenonOptions), .threads = 3};

static DLTensor classify(TenonContext* context, int64_t count) {
  int64_t shape[] = {count, 3, 20, 20};
  DLTensor input = {images, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 0};
  DLTensor output = {0};
  if (cnn_run(context, &input, &output) != 0) exit(1);
  return output;
}

static void* serve(void* unused) {
  TenonContext* context;
  if (cnn_create(&options, &context) != 0) exit(1);
  for (int run = 0; run < kRuns; ++run) {
    const int count = run * 5 % (kBatch + 1);
    DLTensor scores = classify(context, count);
    for (int i = 0; i < count * kClasses; ++i) {
      const float error = ((float*)scores.data)[i] - ((float*)expected.data)[i];
      if (!(error * error < 1e-10F)) exit(2);
    }
    cnn_release(&scores);
  }
  cnn_destroy(context);
  return unused;
}

int main(int argc, char** argv) {
  TenonContext* first;
  pthread_t callers[kCallers];
  for (int i = 0; i < kBatch * kPixels; ++i) images[i] = (float)(i % 17) / 17;
  if (cnn_create(&options, &first) != 0) return 1;
  expected = classify(first, kBatch);
  options.pool = cnn_pool(first);
  /* Only a sanitizer within the runtime sees this. */
  if (argc > 1 && strcmp(argv[1], "misuse") == 0) {
    cnn_destroy(first);
    classify(first, 1);
  }
  for (int i = 0; i < kCallers; ++i) pthread_create(&callers[i], NULL, serve, NULL);
  for (int i = 0; i < kCallers; ++i) pthread_join(callers[i], NULL);
  cnn_release(&expected);
  cnn_destroy(first);
  puts("passed");
  return 0;
}
