/* Uses a module with data types from C, on a thread with a small stack. It is built with
   AddressSanitizer, which sees the artefact's allocations too. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "m.h"

#define CHECK(holds) check(holds, __LINE__)

size_t __sanitizer_get_current_allocated_bytes(void);

static TenonContext* context;

static void check(int holds, int line) {
  if (holds) return;
  printf("line %d: %s\n", line, m_error(context));
  exit(1);
}

static DLTensor integers(int64_t* data, int64_t* length) {
  DLTensor tensor = {data, {kDLCPU, 0}, length != NULL, {kDLInt, 64, 1}, length, NULL, 0};
  return tensor;
}

static int count(int64_t cells, int64_t fails_at, int64_t* total) {
  DLTensor inputs[m_count_INPUT_COUNT];
  DLTensor output = integers(total, NULL);
  inputs[0] = integers(&cells, NULL);
  inputs[1] = integers(&fails_at, NULL);
  return m_run_count(context, inputs, &output);
}

static void lists_are_freed(void) {
  int64_t total = 0;
  size_t before;
  CHECK(count(3, -1, &total) == 0);
  before = __sanitizer_get_current_allocated_bytes();
  CHECK(count(1000000, -1, &total) == 0 && total == 1000000);
  CHECK(count(50000, 20000, &total) == 1 && strstr(m_error(context), "stopped") != NULL);
  CHECK(__sanitizer_get_current_allocated_bytes() < before + 1000);
}

/* The structure is `length` of these words. */
static int mirror(int64_t* words, int64_t length, DLTensor* outputs) {
  int64_t elements[] = {1, 2, 3, 4};
  int64_t element_count = 4;
  DLTensor inputs[m_mirror_INPUT_COUNT];
  inputs[0] = integers(elements, &element_count);
  inputs[1] = integers(words, &length);
  memset(outputs, 0, m_mirror_OUTPUT_COUNT * sizeof *outputs);
  return m_run_mirror(context, inputs, outputs);
}

static void trees_cross(void) {
  /* Node([1], [Node([2, 3], []), Node([4], [])]): a constructor, a size and a length for each. */
  int64_t words[] = {0, 1, 2, 0, 2, 0, 0, 1, 0, 0};
  const int64_t mirrored[] = {0, 1, 2, 0, 1, 0, 0, 2, 0};
  const int64_t elements[] = {1, 4, 2, 3};
  const int64_t faults[] = {-1, 7, INT64_MAX, INT64_C(1) << 47};
  DLTensor outputs[m_mirror_OUTPUT_COUNT];
  int i;
  CHECK(mirror(words, 9, outputs) == 0 && outputs[1].shape[0] == 9);
  CHECK(memcmp(outputs[0].data, elements, sizeof elements) == 0);
  CHECK(memcmp(outputs[1].data, mirrored, sizeof mirrored) == 0);
  m_release(&outputs[0]);
  m_release(&outputs[1]);

  CHECK(mirror(words, 8, outputs) == 1 && mirror(words, 10, outputs) == 1);
  for (i = 0; i < 9 * 4; ++i) {
    const int64_t right = words[i / 4];
    words[i / 4] = faults[i % 4];
    CHECK(mirror(words, 9, outputs) == 1 && strstr(m_error(context), "input 'tree'") != NULL);
    words[i / 4] = right;
  }
}

static int always(TenonContext* asking) { return asking == context; }

static void a_run_is_stopped(void) {
  TenonOptions options = {.size = sizeof options, .should_stop = always};
  int64_t total = 0;
  CHECK(m_create(&options, &context) == 0);
  CHECK(count(1000, -1, &total) == 4 && count(3, -1, &total) == 0);
  m_destroy(context);

  /* As from a program that was built before that option. */
  options.size = offsetof(TenonOptions, should_stop);
  CHECK(m_create(&options, &context) == 0 && count(1000, -1, &total) == 0);
  m_destroy(context);
}

static void* run(void* unused) {
  const size_t before = __sanitizer_get_current_allocated_bytes();
  CHECK(m_create(NULL, &context) == 0);
  lists_are_freed();
  trees_cross();
  m_destroy(context);
  a_run_is_stopped();
  context = NULL;
  CHECK(__sanitizer_get_current_allocated_bytes() == before);
  puts("passed");
  return unused;
}

int main(void) {
  pthread_attr_t attributes;
  pthread_t thread;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, (size_t)128 * 1024);
  return pthread_create(&thread, &attributes, run, NULL) || pthread_join(thread, NULL);
}
