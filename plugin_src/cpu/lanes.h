// Interleaved values are treated as flat rows of `lanes` values, a multiple of the channel count.
// Each lane stays on one channel, so the inner loops never see the channels and vectorize.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "cpu/vectorized.h"

namespace dali_norm::cpu {

constexpr int kLineBytes = 64, kLanesAtOnce = 32;

// A thread's reusable buffer, which starts on a cache line; `Purpose` tells buffers of one type
// apart.
template <typename T, typename Purpose>
T *buffer(size_t count) {
  struct alignas(kLineBytes) Line {
    char bytes[kLineBytes];
  };
  thread_local std::vector<Line> lines;
  lines.resize(std::max(lines.size(), divide_up(count * sizeof(T), kLineBytes)));
  return reinterpret_cast<T *>(lines.data());
}

// Loops over float16 go by way of a buffer of floats, since a compiler does not vectorize them.
inline const float *without_halves(const Half *halves, int count) {
  float *floats = buffer<float, Half>(count);
  vectorized([=](auto instructions) { instructions.convert(halves, floats, count); });
  return floats;
}

template <typename T>
const T *without_halves(const T *values, int) {
  return values;
}

// The hardware's prefetcher stops at the end of each page.
template <typename T>
void prefetch_beyond(const T *values, int64_t count) {
  constexpr int kDistance = 4096;
  for (int64_t bytes = 0; bytes < count * int64_t{sizeof(T)}; bytes += kLineBytes)
    __builtin_prefetch(pointer_to<const char>(address_of(values) + kDistance + bytes));
}

inline int lanes_for(int channels) {
  int whole_vectors = std::lcm(channels, kLanesAtOnce);
  return round_up(192, whole_vectors <= 1024 ? whole_vectors : channels);
}

// Gives every lane the value of its channel, from the first `channels` lanes.
template <typename T>
void repeat(T *values, int channels, int lanes) {
  for (int done = channels; done < lanes; done *= 2)
    std::copy_n(values, std::min(done, lanes - done), values + done);
}

}  // namespace dali_norm::cpu
