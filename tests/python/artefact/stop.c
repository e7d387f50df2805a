/* Stops the model "m", one large matrix product, at should_stop's second question. */
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "m.h"

enum { kRows = 8192, kWidth = 512 };

static float x[kRows * kWidth], y[kRows * kWidth];
static pthread_t caller;
static int questions, last_question;

static int should_stop(TenonContext* context) {
  assert(context != NULL && pthread_equal(pthread_self(), caller));
  return ++questions == last_question;
}

static int rows_done(void) {
  int done = 0;
  for (int row = 0; row < kRows; ++row) done += y[row * kWidth] == kWidth;
  return done;
}

static int multiply(TenonContext* context, int64_t rows, int stop_at) {
  int64_t shape[] = {rows, kWidth};
  DLTensor input = {x, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, NULL, 0};
  DLTensor output = input;
  output.data = memset(y, 0, sizeof y);
  questions = 0;
  last_question = stop_at;
  return m_run(context, &input, &output);
}

int main(void) {
  caller = pthread_self();
  for (int i = 0; i < kRows * kWidth; ++i) x[i] = 1;
  for (int threads = 1; threads <= 3; ++threads) {
    const TenonOptions options = {sizeof options, threads, NULL, should_stop, NULL};
    TenonContext* context;
    assert(m_create(&options, &context) == 0);
    assert(multiply(context, kRows, 2) == 4 && questions == 2);
    assert(strstr(m_error(context), "stopped") != NULL);
    /* Workers may finish all the tasks while the caller waits for a CPU. */
    assert(threads > 1 || rows_done() < kRows / 2);
    assert(multiply(context, kRows, -1) == 0 && rows_done() == kRows);
    assert(multiply(context, 4, 1) == 0 && questions == 0 && rows_done() == 4);
    m_destroy(context);
  }
  puts("passed");
  return 0;
}
