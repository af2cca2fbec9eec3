#include "cpu/slab_tiles.h"

#include <algorithm>

#include "core/coefficients.h"
#include "cpu/lanes.h"
#include "cpu/vectorized.h"

namespace dali_norm::cpu {
namespace {

constexpr int kPrefetchBytes = 4096, kMostLanes = kMaxSlabChannels * kLanesAtOnce;

// Calls `loop` with a compile-time channel count where a constant stride lets it vectorize.
template <typename Loop>
void with_channels(int channels, const Loop &loop) {
  switch (channels) {
    case 1: return loop(std::integral_constant<int, 1>{});
    case 2: return loop(std::integral_constant<int, 2>{});
    case 3: return loop(std::integral_constant<int, 3>{});
    case 4: return loop(std::integral_constant<int, 4>{});
    default: return loop(channels);
  }
}

// Calls `visitor(source, done, count)` for the part of each row that lies in the tile.
template <typename Visitor>
void for_each_row(const Slabs &slabs, Tile tile, const Visitor &visitor) {
  int64_t column = tile.first_pixel % slabs.columns;
  Address row =
      slabs.locate(tile.slab, 0)[kInput] + tile.first_pixel / slabs.columns * slabs.row_stride;
  for (int done = 0, count; done < tile.pixels;
       done += count, row += slabs.row_stride, column = 0) {
    count = int(std::min<int64_t>(tile.pixels - done, slabs.columns - column));
    visitor(row + column * slabs.column_stride, done, count);
  }
}

// The tile as dense interleaved pixels in output order: in place if it already is, else a copy.
template <typename T>
const T *interleaved_pixels(const Slabs &slabs, Tile tile) {
  if (slabs.dense) {
    return pointer_to<const T>(slabs.locate(tile.slab, 0)[kInput]) +
           tile.first_pixel * slabs.channels;
  }
  T *pixels = buffer<T, struct Gathered>(size_t(tile.pixels) * slabs.channels);
  int64_t column_step = slabs.column_stride / int{sizeof(T)};
  int64_t channel_step = slabs.channel_stride[kInput] / int{sizeof(T)};
  vectorized([&] {
    with_channels(slabs.channels, [&](auto channels) {
      bool whole_pixels = channels == 1 || channel_step == 1;
      for_each_row(slabs, tile, [&](Address address, int done, int count) {
        const T *__restrict source = pointer_to<const T>(address);
        T *__restrict target = pixels + int64_t{done} * channels;
        auto copy = [&](auto column_step, auto channel_step) {
          for (int64_t x = 0; x < count; ++x) {
            for (int64_t c = 0; c < channels; ++c) {
              target[x * channels + c] = source[x * column_step + c * channel_step];
            }
          }
        };
        if (whole_pixels && column_step == channels) {
          std::copy_n(source, count * channels, target);
        } else if (whole_pixels && column_step == -channels) {
          copy(-channels, 1);
        } else if (column_step == 1) {
          copy(1, channel_step);
        } else {
          copy(column_step, channel_step);
        }
      });
    });
  });
  return pixels;
}

// Each lane's sums of x - pivot and of its square.
struct FloatLanes {
  double *pivots, *sums, *squares;

  template <typename In>
  FloatLanes(const In *values, int lanes, int channels)
      : pivots(buffer<double, FloatLanes>(3 * lanes)), sums(pivots + lanes), squares(sums + lanes) {
    std::fill_n(sums, 2 * lanes, 0);
    for (int lane = 0; lane < channels; ++lane) pivots[lane] = pivot_from(values[lane]);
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

// Exact sums in 16-bit lanes, which a tile's fewer than 257 rows cannot overflow. A square takes
// two: one for its high byte, and one that wraps around, from which the low bytes' sum follows.
struct ByteLanes {
  uint16_t *sums, *highs, *wrapped;

  ByteLanes(const uint8_t *, int lanes, int)
      : sums(buffer<uint16_t, ByteLanes>(3 * lanes)), highs(sums + lanes), wrapped(highs + lanes) {
    std::fill_n(sums, 3 * lanes, 0);
  }

  template <int kRows>
  void add(const uint8_t *values, int lanes, int first, int count) const {
#pragma GCC ivdep
    for (int64_t i = 0; i < count; ++i) {
      int64_t lane = first + i;
      uint16_t sum = 0, high = 0, wrap = 0;
      for (int64_t row = 0; row < kRows; ++row) {
        uint16_t value = values[row * lanes + lane], square = value * value;
        sum += value, high += square >> 8, wrap += square;
      }
      sums[lane] += sum, highs[lane] += high, wrapped[lane] += wrap;
    }
  }

  double squares_of(int lane) const {
    return 256 * highs[lane] + uint16_t(wrapped[lane] - 256 * highs[lane]);
  }
  Moments moments(int, double count, double sum, double square) const {
    return moments_from_integer_sums(count, sum, square);
  }
};

template <typename In>
void reduce(const Slabs &slabs, Tile tile, const Settings &settings, Moments *moments) {
  constexpr int kRows = 4;
  int channels = slabs.channels, count = tile.pixels * channels;
  const auto *values = without_halves(interleaved_pixels<In>(slabs, tile), count);
  constexpr size_t kSize = sizeof *values;
  int lanes = std::min(lanes_for(channels), count);
  std::conditional_t<std::is_same_v<In, uint8_t>, ByteLanes, FloatLanes> totals(values, lanes,
                                                                                channels);
  vectorized([=] {
    int done = 0;
    for (; lanes % kLanesAtOnce == 0 && done + kRows * lanes <= count; done += kRows * lanes) {
      for (int lane = 0; lane < lanes; lane += kLanesAtOnce) {
        // Reading several rows at once hides the stream from the hardware's prefetcher.
        Address ahead = address_of(values + done) + kRows * lane * kSize +
                        std::max<size_t>(kRows * lanes * kSize, kPrefetchBytes);
        for (size_t line = 0; line < kRows * kLanesAtOnce * kSize; line += kLineBytes)
          __builtin_prefetch(pointer_to<const char>(ahead + line));
        totals.template add<kRows>(values + done, lanes, lane, kLanesAtOnce);
      }
    }
    for (; done < count; done += lanes) {
      totals.template add<1>(values + done, lanes, 0, std::min(lanes, count - done));
    }
  });
  std::fill_n(moments, slabs.groups_per_slab(), Moments{});
  for (int channel = 0; channel < channels; ++channel) {
    double sum = 0, square = 0;
    for (int lane = channel; lane < lanes; lane += channels) {
      sum += totals.sums[lane];
      square += totals.squares_of(lane);
    }
    Moments own = totals.moments(channel, tile.pixels, sum, square);
    Moments &group = moments[slabs.pools_channels ? 0 : channel];
    group = merge(group, partial_of(own, settings, slabs.locate(tile.slab, channel)));
  }
}

template <typename Out>
int elements_before_line(const Out *output) {
  return (-address_of(output) & (kLineBytes - 1)) / sizeof(Out);
}

// `affine_at` repeats after `lanes`, and is defined for a further `kLineBytes`. All is passed by
// value, since the compiler would otherwise read it again after each store.
template <typename Instructions, typename In, typename Out, typename AffineAt>
void apply_rows(Instructions, const In *input, Out *output, int count, int lanes, float low,
                float high, bool streams, AffineAt affine_at) {
  auto apply = [=](const In *__restrict from, Out *__restrict to, int64_t first_lane, int length) {
    auto fill = [=]<typename T>(T *__restrict results) {
      for (int64_t i = 0; i < length; ++i) {
        Affine affine = affine_at(first_lane + i);
        float x = std::is_same_v<In, float> ? from[i] * affine.boost() : from[i];
        results[i] = narrow<T>(clamp(affine(x), low, high));
      }
    };
    if constexpr (std::is_same_v<Out, Half>) {
      float floats[kMostLanes];
      fill(floats);
      Instructions::convert(floats, to, length);
    } else {
      fill(to);
    }
  };
  int head = std::min(elements_before_line(output), count), done = head;
  apply(input, output, 0, head);
  for (; streams && lanes % kLanesAtOnce == 0 && done + lanes <= count; done += lanes) {
    for (int64_t lane = 0; lane < lanes; lane += kLanesAtOnce) {
      // Few enough to stay in registers. By way of memory, streaming gains nothing.
      Out results[kLanesAtOnce];
      apply(input + done + lane, results, head + lane, kLanesAtOnce);
      Instructions::stream(output + done + lane, results, sizeof results);
    }
  }
  for (; done < count; done += lanes) {
    prefetch_beyond(input + done, lanes), prefetch_beyond(output + done, lanes);
    apply(input + done, output + done, head, std::min(lanes, count - done));
  }
  if (streams) Instructions::finish_streaming();
}

template <typename In>
const In *split_planes(const In *__restrict pixels, int count, int channel_count) {
  In *__restrict planes = buffer<In, struct Planes>(size_t(count) * channel_count);
  vectorized([&] {
    with_channels(channel_count, [=](auto channels) {
#pragma GCC ivdep
      for (int64_t x = 0; x < count; ++x) {
        for (int64_t c = 0; c < channels; ++c) planes[c * count + x] = pixels[x * channels + c];
      }
    });
  });
  return planes;
}

// The integer of a type's size: moving elements about needs no more, and vectorizes.
template <typename T>
using Bits = std::conditional_t<std::is_same_v<T, Half>, uint16_t, T>;

template <typename In, typename Out>
void apply(const Slabs &slabs, Tile tile, const Settings &settings, const Affine *affines,
           bool streams) {
  const auto *bits = interleaved_pixels<Bits<In>>(slabs, tile);
  int channels = slabs.channels;
  if (slabs.planar_output || channels == 1) {
    if (channels > 1) bits = split_planes(bits, tile.pixels, channels);
    for (int channel = 0; channel < channels; ++channel) {
      const auto *input =
          without_halves(reinterpret_cast<const In *>(bits) + channel * tile.pixels, tile.pixels);
      Out *output = pointer_to<Out>(slabs.locate(tile.slab, channel)[kOutput]) + tile.first_pixel;
      Affine affine = affines[channel];
      vectorized([&](auto instructions) {
        apply_rows(instructions, input, output, tile.pixels, lanes_for(1), settings.low,
                   settings.high, streams, [=](int64_t) { return affine; });
      });
    }
    return;
  }
  int count = tile.pixels * channels, lanes = std::min(lanes_for(channels), count);
  Out *output = pointer_to<Out>(slabs.locate(tile.slab, 0)[kOutput]) + tile.first_pixel * channels;
  // Placed so that the coefficients start a cache line where the output does.
  int size = lanes + kLineBytes, lead = kLineBytes - elements_before_line(output);
  float *prescale = buffer<float, struct Coefficients>(lead + 4 * size) + lead;
  float *center = prescale + size, *gain = center + size, *bias = gain + size;
  for (int channel = 0; channel < channels; ++channel) {
    Affine affine = affines[channel];
    for (int lane = channel; lane < size; lane += channels) {
      prescale[lane] = affine.prescale, center[lane] = affine.center;
      gain[lane] = affine.gain, bias[lane] = affine.bias;
    }
  }
  const auto *input = without_halves(reinterpret_cast<const In *>(bits), count);
  vectorized([&](auto instructions) {
    apply_rows(instructions, input, output, count, lanes, settings.low, settings.high, streams,
               [=](int64_t i) { return Affine{prescale[i], center[i], gain[i], bias[i]}; });
  });
}

}  // namespace

void reduce_tile(const Slabs &slabs, Tile tile, const Settings &settings, Moments *moments) {
  visit_tuned_types(settings,
                    [&](auto in, auto) { reduce<decltype(in)>(slabs, tile, settings, moments); });
}

void apply_tile(const Slabs &slabs, Tile tile, const Settings &settings, const Affine *affines,
                bool streams) {
  visit_tuned_types(settings, [&](auto in, auto out) {
    apply<decltype(in), decltype(out)>(slabs, tile, settings, affines, streams);
  });
}

}  // namespace dali_norm::cpu
