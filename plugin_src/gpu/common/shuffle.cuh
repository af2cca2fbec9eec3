#pragma once

#include "core/types.h"

namespace dali_norm::gpu {

// The `part` of the thread whose number differs by the bit `distance`.
template <typename T>
__device__ T exchange_across(int distance, const T &part) {
  struct Bits {
    uint32_t words[sizeof(T) / 4];
  };
  Bits other = bits_as<Bits>(part);
#pragma unroll
  for (uint32_t &word : other.words) word = __shfl_xor_sync(~0u, word, distance);
  return bits_as<T>(other);
}

}  // namespace dali_norm::gpu
