#include "runtime/seal.h"

#include "runtime/abi.h"

using namespace tenon::runtime;  // NOLINT(*-using-namespace): the C function cannot be inside it.

const char* tenon_check_seal(const char* weights, int64_t bytes) {
  Seal seal;
  __builtin_memcpy(&seal, weights + bytes, sizeof seal);
  const auto read = [&](int64_t offset, int64_t /*size*/) { return weights + offset; };
  if (seal.mark == kSealMark && seal.few_samples == sampled_checksum(bytes, kFewSamples, read))
    return nullptr;
  return "the model's weights are damaged, as after an unfinished download";
}
