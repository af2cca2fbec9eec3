// Interleaved values are treated as flat rows of `lanes` values, a multiple of the channel count.
// Each lane stays on one channel, so the inner loops never see the channels and vectorize.
#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/moments.h"
#include "cpu/vectorized.h"

namespace dali_norm::cpu {

constexpr int kLineBytes = 64, kChunk = 32;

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
inline const float *as_floats(const Half *halves, int count) {
  float *floats = buffer<float, Half>(count);
  vectorized([=](auto instructions) { instructions.convert(halves, floats, count); });
  return floats;
}

inline int lanes_for(int channels, int least = 192) {
  int whole_vectors = std::lcm(channels, kChunk);
  return round_up(least, whole_vectors <= 1024 ? whole_vectors : channels);
}

// Gives every lane the value of its channel, from the first `channels` lanes.
template <typename T>
void repeat(T *values, int channels, int lanes) {
  for (int done = channels; done < lanes; done *= 2)
    std::copy_n(values, std::min(done, lanes - done), values + done);
}

// Each lane's sums of x - pivot and of its square.
struct FloatLanes {
  double *pivots, *sums, *squares;

  template <typename In>
  FloatLanes(const In *values, int lanes, int channels)
      : pivots(buffer<double, FloatLanes>(3 * lanes)), sums(pivots + lanes), squares(sums + lanes) {
    std::fill_n(sums, 2 * lanes, 0);
    for (int lane = 0; lane < channels; ++lane)
      pivots[lane] = pivot_from(widen<double>(values[lane]));
    repeat(pivots, channels, lanes);
  }

  template <int kRows, typename In>
  void add(const In *values, int lanes, int first, int count) const {
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i) {
      int64_t lane = first + i;
      double sum = 0, square = 0;
      for (int64_t row = 0; row < kRows; ++row) {
        double distance = widen<double>(values[row * lanes + lane]) - pivots[lane];
        sum += distance;
        square += distance * distance;
      }
      sums[lane] += sum, squares[lane] += square;
    }
  }

  double squares_of(int lane) const { return squares[lane]; }
  Moments moments(int channel, double count, double sum, double square) const {
    return moments_from_sums(count, pivots[channel], sum, square);
  }
};

}  // namespace dali_norm::cpu
