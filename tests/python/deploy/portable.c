/* Exercises the interface of a model in C, and prints its first output. */
#include <assert.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "m.h"
#include "other.h"

typedef struct {
  int allowed;
  int held;
} Budget;

static void* allocate(void* user, size_t bytes) {
  Budget* budget = user;
  if (budget->allowed-- <= 0) return NULL;
  ++budget->held;
  return malloc(bytes);
}

static void release(void* user, void* memory) {
  --((Budget*)user)->held;
  free(memory);
}

int main(void) {
  static uint64_t workspace[m_WORKSPACE_BYTES / 8 + 1];
  static float scores[m_OUTPUT_0_BYTES / 4], rows[m_OUTPUT_1_BYTES / 4];
  int64_t ids[m_INPUT_0_BYTES / 8] = {9, 0, 4};
  const void* inputs[m_INPUT_COUNT] = {ids};
  void* own[m_OUTPUT_COUNT] = {scores, rows};
  void* outputs[m_OUTPUT_COUNT] = {NULL, NULL};
  Budget budget = {0, 0};
  const TenonAllocator allocator = {allocate, release, &budget};

  assert(m_run(inputs, outputs, workspace, sizeof workspace) == 1);
  assert(m_run(inputs, own, workspace, m_WORKSPACE_BYTES - 1) == 3);
  assert(m_run(inputs, own, (char*)workspace + 1, m_WORKSPACE_BYTES) == 3);
  void* twice[m_OUTPUT_COUNT] = {rows + 1, rows};
  void* within[m_OUTPUT_COUNT] = {scores, workspace};
  const void* in_place[m_INPUT_COUNT] = {rows};
  assert(m_run(inputs, twice, workspace, sizeof workspace) == 4);
  assert(m_run(inputs, within, workspace, sizeof workspace) == 4);
  assert(strstr(m_error(m_run(in_place, own, workspace, sizeof workspace)), "overlaps") != NULL);
  assert(m_run(inputs, own, workspace, m_WORKSPACE_BYTES) == 0);

  for (int allowed = 0; allowed < 3; ++allowed) {
    budget.allowed = allowed;
    assert(strcmp(m_error(m_run_allocating(inputs, outputs, &allocator)), "out of memory") == 0);
    assert(budget.held == 0 && outputs[0] == NULL && outputs[1] == NULL);
  }
  budget.allowed = 4;
  outputs[1] = rows;
  ids[1] = 10;
  assert(strstr(m_error(m_run_allocating(inputs, outputs, &allocator)), "out of range") != NULL);
  assert(budget.held == 0 && outputs[0] == NULL && outputs[1] == rows);
  ids[1] = 0;
  assert(m_run_allocating(inputs, outputs, &allocator) == 0);
  assert(budget.held == 1 && memcmp(outputs[0], scores, sizeof scores) == 0);
  release(&budget, outputs[0]);

  assert(other_run(NULL, NULL, NULL, 0) == 1);
  for (size_t i = 0; i < sizeof scores / sizeof *scores; ++i) printf("%.9g\n", scores[i]);
  return 0;
}
