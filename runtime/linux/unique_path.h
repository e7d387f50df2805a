#pragma once

#include <stdint.h>

namespace tenon::runtime {

/// A path to an open file that differs from every earlier path. `dlopen` returns whatever it has
/// loaded under the same name before, even if that was another file. So the path encodes a serial
/// number in redundant `./` and `/` components.
struct UniquePath {
  explicit UniquePath(int descriptor) {
    static uint64_t serial = 0;
    char* end = text;
    while (*end != '\0') ++end;
    for (uint64_t bits = __atomic_add_fetch(&serial, 1, __ATOMIC_RELAXED); bits != 0; bits /= 2) {
      if (bits % 2 != 0) *end++ = '.';
      *end++ = '/';
    }
    int unit = 1;
    while (descriptor / unit >= 10) unit *= 10;
    for (; unit > 0; unit /= 10) *end++ = static_cast<char>('0' + (descriptor / unit % 10));
  }

  char text[160] = "/proc/self/fd/";
};

}  // namespace tenon::runtime
