/* Reads two images from standard input, and writes their scores, all as raw floats. */
#include <stdio.h>

#include "cnn.h"

int main(void) {
  static float images[2 * 3 * 20 * 20];
  static DLTensor output;
  int64_t shape[] = {2, 3, 20, 20};
  DLTensor input = {images, {kDLCPU, 0}, 4, {kDLFloat, 32, 1}, shape, NULL, 0};
  TenonContext* context;
  if (fread(images, sizeof images, 1, stdin) != 1) return 2;
  if (cnn_create(NULL, &context) != 0 || cnn_run(context, &input, &output) != 0) {
    fprintf(stderr, "%s\n", cnn_error(context));
    return 1;
  }
  fwrite(output.data, sizeof(float), (size_t)(output.shape[0] * output.shape[1]), stdout);
  cnn_release(&output);
  cnn_destroy(context);
  return 0;
}
