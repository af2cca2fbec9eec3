// Chooses vector instructions at run time, and has those that a compiler does not choose itself.
#pragma once

#include <array>
#include <cstring>
#include <type_traits>

#include "core/types.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace dali_norm::cpu {

// `stream` writes past the cache, which spares reading the lines first. It takes whole, aligned
// vectors, and other threads see them only after `finish_streaming`.
struct Baseline {
  static void stream(void *target, const void *source, size_t bytes) {
    std::memcpy(target, source, bytes);
  }
  static void finish_streaming() {}

  // Copies the keys whose bits under `mask` equal `bits`, or those whose bits do not. Returns how
  // many that is. `kept` may be `keys`.
  static int filter(const uint32_t *keys, int count, uint32_t mask, uint32_t bits, bool equal,
                    uint32_t *kept) {
    int size = 0;
    for (int i = 0; i < count; ++i) {
      uint32_t key = keys[i];
      kept[size] = key, size += ((key & mask) == bits) == equal;
    }
    return size;
  }

  // Each channel's sum of RGB bytes times their weights. `count` is a multiple of 24.
  static std::array<int, 3> weighted_sums(const uint8_t *bytes, const int *weights, int count) {
    std::array<int, 3> sums{};
    for (int i = 0; i < count; i += 3) {
      for (int channel : {0, 1, 2}) sums[channel] += bytes[i + channel] * weights[i + channel];
    }
    return sums;
  }

  static void convert(const Half *source, float *target, int count) {
    for (int i = 0; i < count; ++i) target[i] = half_to_float(source[i]);
  }
  static void convert(const float *source, Half *target, int count) {
    for (int i = 0; i < count; ++i) target[i] = float_to_half(source[i]);
  }
};

#ifdef __x86_64__
struct Avx2 {
  __attribute__((target("avx2"))) static void stream(void *target, const void *source,
                                                     size_t bytes) {
    for (size_t i = 0; i < bytes / sizeof(__m256i); ++i) {
      _mm256_stream_si256(static_cast<__m256i *>(target) + i,
                          _mm256_loadu_si256(static_cast<const __m256i *>(source) + i));
    }
  }
  static void finish_streaming() { _mm_sfence(); }

  __attribute__((target("avx2"))) static std::array<int, 3> weighted_sums(const uint8_t *bytes,
                                                                          const int *weights,
                                                                          int count) {
    __m256i lanes[3] = {};
    for (int i = 0; i < count; i += 24) {
      for (int part : {0, 1, 2}) {
        __m256i levels = _mm256_cvtepu8_epi32(_mm_loadu_si64(bytes + i + 8 * part));
        __m256i own = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(weights + i + 8 * part));
        lanes[part] = _mm256_add_epi32(lanes[part], _mm256_mullo_epi32(levels, own));
      }
    }
    // At each place, the three vectors have three different channels.
    auto [a, b, c] = lanes;
    __m256i red = _mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x92), c, 0x24);
    __m256i green = _mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x24), c, 0x49);
    __m256i blue = _mm256_blend_epi32(_mm256_blend_epi32(a, b, 0x49), c, 0x92);
    __m256i halves =
        _mm256_hadd_epi32(_mm256_hadd_epi32(red, green), _mm256_hadd_epi32(blue, blue));
    __m128i sums =
        _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    return {_mm_extract_epi32(sums, 0), _mm_extract_epi32(sums, 1), _mm_extract_epi32(sums, 2)};
  }

  // For each set of eight bits, the places of its ones: one in each byte.
  static constexpr auto kPlaces = [] {
    std::array<uint64_t, 256> places{};
    for (unsigned set = 0; set < 256; ++set) {
      for (int place = 7; place >= 0; --place)
        places[set] = set >> place & 1 ? places[set] << 8 | place : places[set];
    }
    return places;
  }();

  __attribute__((target("avx2"))) static int filter(const uint32_t *keys, int count, uint32_t mask,
                                                    uint32_t bits, bool equal, uint32_t *kept) {
    int done = 0, size = 0;
    for (; done + 8 <= count; done += 8) {
      __m256i eight = _mm256_loadu_si256(reinterpret_cast<const __m256i *>(keys + done));
      __m256i same = _mm256_cmpeq_epi32(_mm256_and_si256(eight, _mm256_set1_epi32(mask)),
                                        _mm256_set1_epi32(bits));
      unsigned set = _mm256_movemask_ps(_mm256_castsi256_ps(same)) ^ (equal ? 0 : 255);
      __m256i places = _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(kPlaces[set]));
      _mm256_storeu_si256(reinterpret_cast<__m256i *>(kept + size),
                          _mm256_permutevar8x32_epi32(eight, places));
      size += __builtin_popcount(set);
    }
    return size + Baseline::filter(keys + done, count - done, mask, bits, equal, kept + size);
  }

  __attribute__((target("avx2,f16c"))) static void convert(const Half *source, float *target,
                                                           int count) {
    for (; count >= 8; count -= 8, source += 8, target += 8)
      _mm256_storeu_ps(target,
                       _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i *>(source))));
    for (int i = 0; i < count; ++i) target[i] = _cvtsh_ss(source[i].bits);
  }
  __attribute__((target("avx2,f16c"))) static void convert(const float *source, Half *target,
                                                           int count) {
    for (; count >= 8; count -= 8, source += 8, target += 8)
      _mm_storeu_si128(reinterpret_cast<__m128i *>(target),
                       _mm256_cvtps_ph(_mm256_loadu_ps(source), _MM_FROUND_TO_NEAREST_INT));
    for (int i = 0; i < count; ++i) target[i] = {_cvtss_sh(source[i], _MM_FROUND_TO_NEAREST_INT)};
  }
};
#endif

template <typename Instructions, typename Loop>
void call_with(const Loop &loop) {
  if constexpr (std::is_invocable_v<Loop>) {
    loop();
  } else {
    loop(Instructions{});
  }
}

#ifdef __x86_64__
// `flatten` inlines the whole call tree, so all of it is compiled again for the wider target.
template <typename Loop>
__attribute__((target("avx2,fma,f16c"), flatten)) void with_avx2(const Loop &loop) {
  call_with<Avx2>(loop);
}
#endif

// `loop` may take the instruction set as an argument.
template <typename Loop>
void vectorized(const Loop &loop) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("f16c"))
    return with_avx2(loop);
#endif
  call_with<Baseline>(loop);
}

}  // namespace dali_norm::cpu
