// Launches a guarded kernel that touches one word of a buffer of five. The arguments are the
// buffer's name, "read" or "write", and the word's position.

#include <cstdlib>
#include <string_view>

#include "runtime/context.h"

namespace {

char** words;

void touch(const int64_t* arguments, int64_t, int64_t, void* scratch, void*) {
  const std::string_view name = words[1];
  auto* const* buffers = reinterpret_cast<void* const*>(arguments);
  auto* buffer = static_cast<volatile int64_t*>(
      name == "scratch" ? scratch : buffers[name == "output" ? 1 : 0]);
  const long position = std::strtol(words[3], nullptr, 10);
  const int64_t word = buffer[position];
  if (std::string_view(words[2]) == "write") buffer[position] = word;
}

}  // namespace

int main(int, char** argv) {
  words = argv;
  int64_t input[5] = {};
  int64_t output[5] = {};
  const int64_t list[] = {reinterpret_cast<int64_t>(input),
                          reinterpret_cast<int64_t>(output),
                          sizeof input,
                          sizeof output,
                          0,
                          1};
  TenonContext context = {};
  context.threads = 1;
  return tenon_launch_guarded(&context, touch, list, 1, 2, 2, sizeof input) == nullptr ? 1 : 0;
}
