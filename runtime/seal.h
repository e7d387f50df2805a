#pragma once

// The checksums that end an artefact's weights. They detect damage, such as the zeros that an
// unfinished download leaves, and are no defence against tampering.
//
// Stored artefacts hold their values, so no function here may change its result.

#include <stddef.h>
#include <stdint.h>

namespace tenon::runtime {

/// The seal follows the weights, at the next multiple of `kSealAlignment`, and ends their section.
struct Seal {
  /// Identifies the code and the weights. It is part of the exported functions' names.
  uint64_t fingerprint;
  uint64_t code;
  uint64_t weights;
  /// `sampled_checksum` with `kManySamples` and with `kFewSamples`.
  uint64_t many_samples;
  uint64_t few_samples;
  uint64_t mark;
};

constexpr int64_t kSealAlignment = 64;
/// "sealed1\n". The weights of an artefact with no seal end in a newline too.
constexpr uint64_t kSealMark = 0x0a31'6465'6c61'6573;
/// `tenon.load` reads the file, and checks many samples. Each new context checks only a few, since
/// it pays for page faults.
constexpr int64_t kManySamples = 256;
constexpr int64_t kFewSamples = 16;
constexpr int64_t kSampleBytes = 1024;

/// A multiply-rotate hash. Its four lanes are independent, so their multiplications overlap.
inline uint64_t checksum(const char* data, int64_t bytes, uint64_t seed) {
  const auto mix = [](uint64_t state, uint64_t word) {
    state += word * 0xc2b2'ae3d'27d4'eb4f;
    return ((state << 31) | (state >> 33)) * 0x9e37'79b1'85eb'ca87;
  };
  uint64_t lanes[4] = {seed + 1, seed + 2, seed + 3, seed + 4};
  int64_t done = 0;
  for (; done + 32 <= bytes; done += 32) {
    for (int lane = 0; lane < 4; ++lane) {
      uint64_t word = 0;
      __builtin_memcpy(&word, data + done + (8 * lane), sizeof word);
      lanes[lane] = mix(lanes[lane], word);
    }
  }
  uint64_t result = mix(seed, bytes);
  for (; done < bytes; ++done) result = mix(result, static_cast<uint8_t>(data[done]));
  for (const uint64_t lane : lanes) result = mix(result, lane);
  return result ^ (result >> 32);
}

/// Hashes at most `count` evenly spaced samples. `read(offset, size)` returns a pointer to one.
template <typename Read>
uint64_t sampled_checksum(int64_t bytes, int64_t count, const Read& read) {
  const int64_t spacing = (bytes + count - 1) / count;
  const int64_t stride = spacing > kSampleBytes ? spacing : kSampleBytes;
  uint64_t result = 0;
  for (int64_t offset = 0; offset < bytes; offset += stride) {
    const int64_t size = bytes - offset < kSampleBytes ? bytes - offset : kSampleBytes;
    result = checksum(read(offset, size), size, result);
  }
  return result;
}

}  // namespace tenon::runtime
