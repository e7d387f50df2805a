/* Runs the model of cnn.py on a grey image, and prints its probabilities.

     python cnn.py .
     cc -I. classify.c ./cnn.so -o classify && ./classify */
#include <stdio.h>

#include "cnn.h"

enum { Channels = 3, Side = 64 };

int main(void) {
  static float pixels[Channels * Side * Side];
  for (int i = 0; i < Channels * Side * Side; ++i) pixels[i] = 0.5F;
  int64_t shape[] = {1, Channels, Side, Side};
  const DLTensor image = {
      .data = pixels, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape};

  TenonContext* context = NULL;
  if (cnn_create(NULL, &context) != 0) {
    fprintf(stderr, "%s\n", cnn_error(NULL));
    return 1;
  }
  DLTensor result = {0}; /* Zeroed, so the run fills it in. */
  const int status = cnn_run(context, &image, &result);
  if (status == 0) {
    const float* probabilities = result.data;
    for (int64_t i = 0; i < result.shape[1]; ++i) printf("%.7f\n", probabilities[i]);
    cnn_release(&result);
  } else {
    fprintf(stderr, "%s\n", cnn_error(context));
  }
  cnn_destroy(context);
  return status;
}
