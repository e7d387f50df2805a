/* Runs the network once, and prints the bits of each score. keywords.py builds it. */
#include <stdint.h>
#include <string.h>

#include "board.h"
#include "features.h"
#include "keywords.h"

static uint64_t workspace[keywords_WORKSPACE_BYTES / sizeof(uint64_t)];

static void print_bits(float score) {
  char line[] = "00000000\n";
  uint32_t bits;
  memcpy(&bits, &score, sizeof bits);
  for (int place = 7; place >= 0; --place, bits /= 16) line[place] = "0123456789abcdef"[bits % 16];
  board_print(line);
}

int main(void) {
  float scores[keywords_OUTPUT_0_BYTES / sizeof(float)];
  const void* inputs[] = {features};
  void* outputs[] = {scores};
  const int status = keywords_run(inputs, outputs, workspace, sizeof workspace);
  if (status != 0) board_print(keywords_error(status));
  for (size_t i = 0; status == 0 && i < sizeof scores / sizeof *scores; ++i) print_bits(scores[i]);
  return status;
}
