/* Runs the model m, which takes one image, and prints the process's status. */
#include <stdio.h>

#include "m.h"

enum { Channels = 3, Side = 224, Runs = 5 };

int main(void) {
  static float pixels[Channels * Side * Side];
  for (int i = 0; i < Channels * Side * Side; ++i) pixels[i] = 0.5F;
  int64_t shape[] = {1, Channels, Side, Side};
  const DLTensor image = {
      .data = pixels, .device = {kDLCPU, 0}, .ndim = 4, .dtype = {kDLFloat, 32, 1}, .shape = shape};

  TenonContext* context = NULL;
  if (m_create(NULL, &context) != 0) return 1;
  for (int run = 0; run < Runs; ++run) {
    DLTensor scores = {0};
    if (m_run(context, &image, &scores) != 0) return 1;
    m_release(&scores);
  }
  m_destroy(context);

  /* getrusage would count the memory of the process that started this one. */
  FILE* status = fopen("/proc/self/status", "r");
  char line[256];
  while (status != NULL && fgets(line, sizeof line, status) != NULL) fputs(line, stdout);
  return 0;
}
