/* Feeds one model's output to another. The two share their threads. */
#include <stdio.h>

#include "classifier.h"
#include "encoder.h"

static int fail(const char* cause) {
  fprintf(stderr, "%s\n", cause);
  return 1;
}

int main(void) {
  TenonContext* encoder = NULL;
  TenonContext* classifier = NULL;
  if (encoder_create(NULL, &encoder) != 0) return fail(encoder_error(NULL));
  const TenonOptions options = {.size = sizeof options, .pool = encoder_pool(encoder)};
  if (classifier_create(&options, &classifier) != 0) return fail(classifier_error(NULL));

  float numbers[] = {1, 2, 3};
  int64_t shape[] = {1, 3};
  const DLTensor input = {.data = numbers,
                          .device = {kDLCPU, 0},
                          .ndim = 2,
                          .dtype = {kDLFloat, 32, 1},
                          .shape = shape};
  DLTensor code = {0};
  DLTensor scores = {0};
  if (encoder_run(encoder, &input, &code) != 0) return fail(encoder_error(encoder));
  if (classifier_run(classifier, &code, &scores) != 0) return fail(classifier_error(classifier));
  for (int i = 0; i < 3; ++i) printf("%.6f\n", ((const float*)scores.data)[i]);

  classifier_release(&scores);
  encoder_release(&code);
  classifier_destroy(classifier);
  encoder_destroy(encoder);
  return 0;
}
