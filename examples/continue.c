/* Continues a list of tokens with a language model's likeliest ones, and prints those.

     tenon compile HuggingFaceTB/SmolLM2-135M-Instruct --weights int8 --name chat -o chat.so
     cc -I. continue.c ./chat.so -o continue && ./continue 6403 1980 253 655 */
#include <stdio.h>
#include <stdlib.h>

#include "chat.h"

enum { LongestPrompt = 64, NewTokens = 16 };

static int32_t likeliest(const float* logits) {
  int32_t best = 0;
  for (int32_t token = 1; token < chat_VOCABULARY; ++token) {
    if (logits[token] > logits[best]) best = token;
  }
  return best;
}

int main(int count, char** arguments) {
  static float logits[chat_VOCABULARY];
  int32_t tokens[LongestPrompt];
  int length = 0;
  for (; length < count - 1 && length < LongestPrompt; ++length)
    tokens[length] = (int32_t)strtol(arguments[length + 1], NULL, 10);

  TenonContext* context = NULL;
  if (chat_create(NULL, &context) != 0) {
    fprintf(stderr, "%s\n", chat_error(NULL));
    return 1;
  }
  TenonSequence* sequence = NULL;
  int status = chat_sequence_create(context, length + NewTokens, &sequence);
  /* The first step reads the whole prompt, and each later one the token that was just chosen. */
  for (int step = 0; status == 0 && step < NewTokens; ++step, length = 1) {
    status = chat_sequence_feed(context, &sequence, 1, tokens, length, 1, logits);
    tokens[0] = likeliest(logits);
    if (status == 0) printf("%d\n", (int)tokens[0]);
  }
  if (status != 0) fprintf(stderr, "%s\n", chat_error(context));
  chat_sequence_destroy(sequence);
  chat_destroy(context);
  return status;
}
