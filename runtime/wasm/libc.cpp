// WebAssembly has no C library. These are the functions of one that the runtime and LLVM's code
// call, but for the allocator, and the maths that `model.mjs` gives.

#include "runtime/libc.h"

// These three builtins are single instructions.
void* memcpy(void* target, const void* source, size_t size) {
  return __builtin_memcpy(target, source, size);
}
void* memmove(void* target, const void* source, size_t bytes) {
  return __builtin_memmove(target, source, bytes);
}
void* memset(void* target, int value, size_t size) { return __builtin_memset(target, value, size); }

size_t strlen(const char* text) {
  size_t length = 0;
  while (text[length] != '\0') ++length;
  return length;
}

int strncmp(const char* a, const char* b, size_t size) {
  for (size_t i = 0; i < size; ++i) {
    if (a[i] != b[i] || a[i] == '\0')
      return static_cast<unsigned char>(a[i]) - static_cast<unsigned char>(b[i]);
  }
  return 0;
}

/// It knows the conversions of the runtime's messages: `%s`, `%.*s`, `%d` and `%lld`.
int vsnprintf(char* target, size_t size, const char* format, va_list arguments) {
  size_t length = 0;
  const auto put = [&](char letter) {
    if (++length < size) target[length - 1] = letter;
  };
  const auto skip = [&](const char* conversion) {
    const bool is_next = strncmp(format, conversion, strlen(conversion)) == 0;
    if (is_next) format += strlen(conversion);
    return is_next;
  };
  const auto put_text = [&](int most) {
    const char* text = va_arg(arguments, const char*);
    for (int i = 0; i < most && text[i] != '\0'; ++i) put(text[i]);
  };
  const auto put_number = [&](int64_t number) {
    if (number < 0) put('-');
    const uint64_t magnitude = number < 0 ? -static_cast<uint64_t>(number) : number;
    uint64_t unit = 1;
    while (magnitude / unit >= 10) unit *= 10;
    for (; unit > 0; unit /= 10) put(static_cast<char>('0' + (magnitude / unit % 10)));
  };
  while (*format != '\0') {
    if (skip("%s")) {
      put_text(INT32_MAX);
    } else if (skip("%.*s")) {
      put_text(va_arg(arguments, int));
    } else if (skip("%d")) {
      put_number(va_arg(arguments, int));
    } else if (skip("%lld")) {
      put_number(va_arg(arguments, long long));
    } else {
      put(*format++);
    }
  }
  if (size > 0) target[length < size ? length : size - 1] = '\0';
  return static_cast<int>(length);
}

int snprintf(char* target, size_t size, const char* format, ...) {  // NOLINT(*-variadic-*)
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(target, size, format, arguments);
  va_end(arguments);
  return length;
}

/// LLVM calls this to find whether a product of 64 bits overflows. An optimiser would recognise the
/// product of the low halves, and turn it into a call of this function.
extern "C" [[clang::optnone]] __uint128_t __multi3(__uint128_t a,  // NOLINT(*-identifier*)
                                                   __uint128_t b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const uint64_t first =
      ((x >> 32) * (y & UINT32_MAX)) + (((x & UINT32_MAX) * (y & UINT32_MAX)) >> 32);
  const uint64_t second = ((x & UINT32_MAX) * (y >> 32)) + (first & UINT32_MAX);
  const uint64_t carry = ((x >> 32) * (y >> 32)) + (first >> 32) + (second >> 32);
  const uint64_t high =
      carry + (static_cast<uint64_t>(a >> 64) * y) + (x * static_cast<uint64_t>(b >> 64));
  return (static_cast<__uint128_t>(high) << 64) | static_cast<uint64_t>(x * y);
}
