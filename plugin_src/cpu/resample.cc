// Resamples one tile of the output at a time, so that the image between the passes stays small.
#include <algorithm>
#include <array>
#include <vector>

#include "cpu/kernels.h"
#include "cpu/vectorized.h"

namespace dali_norm::cpu {
namespace {

constexpr int kTileRows = 256, kTileColumns = 512;
// Tiles shrink with the scale, to keep what they read near this many pixels along each axis.
constexpr int kCoveredPixels = 1024;

template <typename T>
struct Rows {
  T *start;
  int64_t stride;  // in elements

  T *operator[](int64_t row) const { return start + row * stride; }
};

// The taps of a part of a window, counted from the first source pixel that they cover.
template <typename Weight>
class TileTaps {
 public:
  TileTaps(const Stretch &stretch, const ResampleSettings &settings)
      : footprints(stretch.length), stride_(most_taps(stretch, settings.filter)) {
    weights_.resize(footprints.size() * stride_);
    Taps<Weight> taps{footprints.data(), weights_.data(), stride_};
    for (int position = 0; position < stretch.length; ++position)
      taps.write(stretch, settings.filter, settings.input_type, position);
    covered = {footprints.front().first, footprints.back().end() - footprints.front().first};
    for (Footprint &footprint : footprints) footprint.first -= covered.first;
  }

  int64_t most() const { return stride_; }
  const Weight *weights_at(int position) const { return &weights_[position * stride_]; }

  std::vector<Footprint> footprints;
  Footprint covered;

 private:
  int64_t stride_;
  std::vector<Weight> weights_;
};

template <typename Arithmetic, typename In>
void resize_down(Arithmetic arithmetic, Rows<const In> from, int64_t row_length,
                 const TileTaps<typename Arithmetic::Weight> &taps,
                 Rows<typename Arithmetic::Pixel> to) {
  std::vector<typename Arithmetic::Weight> row_of_sums(row_length);
  vectorized([=, &taps, memory = row_of_sums.data()] {
    auto *__restrict sums = memory;
    for (size_t row = 0; row < taps.footprints.size(); ++row) {
      std::fill_n(sums, row_length, Arithmetic::kStart);
      for (int tap = 0; tap < taps.footprints[row].count; ++tap) {
        const In *values = from[taps.footprints[row].first + tap];
        auto weight = taps.weights_at(row)[tap];
        for (int64_t i = 0; i < row_length; ++i) sums[i] += arithmetic.widened(values[i]) * weight;
      }
      auto *target = to[row];
      for (int64_t i = 0, end = row_length; i < end; ++i) target[i] = arithmetic.rounded(sums[i]);
    }
  });
}

// Swaps the rows and the pixels of an image.
template <int kPixelBytes>
void transpose(Rows<const char> from, int height, int width, int64_t pixel_bytes, Rows<char> to) {
  const int64_t bytes = kPixelBytes ? kPixelBytes : pixel_bytes;
  for (int64_t row = 0; row < height; ++row) {
    for (int64_t column = 0; column < width; ++column)
      std::memcpy(to[column] + row * bytes, from[row] + column * bytes, bytes);
  }
}

template <typename T>
void transpose(Rows<const T> from, int height, int width, int channels, Rows<T> to) {
  int64_t bytes = channels * sizeof(T), size = sizeof(T);
  auto function = bytes == 1   ? transpose<1>
                  : bytes == 3 ? transpose<3>
                  : bytes == 4 ? transpose<4>
                  : bytes == 8 ? transpose<8>
                               : transpose<0>;
  function({reinterpret_cast<const char *>(from.start), from.stride * size}, height, width, bytes,
           {reinterpret_cast<char *>(to.start), to.stride * size});
}

// With many taps, the RGB bytes under a footprint fill vectors as they lie. Returns whether they
// do.
bool shrink_across(Rows<const uint8_t> from, int height, const TileTaps<int> &taps,
                   Rows<uint8_t> to) {
  const int width = taps.footprints.size(), length = 3 * round_up<int64_t>(taps.most(), 8);
  if (taps.most() < 12 || length > 3 * taps.covered.count) return false;
  // A weight for each byte, padded with 0: at the front where it would pass the row's end.
  std::vector<int> starts(width), weights(int64_t{width} * length);
  for (int column = 0; column < width; ++column) {
    auto [first, count] = taps.footprints[column];
    starts[column] = std::min(3 * first, 3 * taps.covered.count - length);
    int *own = &weights[int64_t{column} * length + 3 * first - starts[column]];
    for (int byte = 0; byte < 3 * count; ++byte) own[byte] = taps.weights_at(column)[byte / 3];
  }
  vectorized([=, starts = starts.data(), weights = weights.data()](auto instructions) {
    for (int row = 0; row < height; ++row) {
      uint8_t *target = to[row];
      for (int64_t column = 0; column < width; ++column) {
        for (int sum : instructions.weighted_sums(from[row] + starts[column],
                                                  weights + column * length, length))
          *target++ = ByteArithmetic::rounded(ByteArithmetic::kStart + sum);
      }
    }
  });
  return true;
}

// Turns bands of rows on their side, where the pass is a vertical one, which vectorizes.
template <typename Arithmetic, typename In>
void resize_across(Arithmetic arithmetic, Rows<const In> from, int height, int channels,
                   const TileTaps<typename Arithmetic::Weight> &taps,
                   Rows<typename Arithmetic::Pixel> to) {
  using Pixel = typename Arithmetic::Pixel;
  if constexpr (std::is_same_v<In, uint8_t>) {
    if (channels == 3 && shrink_across(from, height, taps, to)) return;
  }
  const int band = std::min(height, channels == 1 ? 64 : 32), width = taps.footprints.size();
  const int64_t stride = int64_t{band} * channels;
  std::vector<In> turned(taps.covered.count * stride);
  std::vector<Pixel> resized(width * stride);
  for (int top = 0; top < height; top += band) {
    int rows = std::min(band, height - top);
    transpose<In>({from[top], from.stride}, rows, taps.covered.count, channels,
                  {turned.data(), stride});
    resize_down<Arithmetic, In>(arithmetic, {turned.data(), stride}, stride, taps,
                                {resized.data(), stride});
    transpose<Pixel>({resized.data(), stride}, width, rows, channels, {to[top], to.stride});
  }
}

template <typename In>
auto resized(const ResampleSample &tile, const ResampleSettings &settings) {
  using Arithmetic = ArithmeticFor<In>;
  using Pixel = typename Arithmetic::Pixel;
  Arithmetic arithmetic(tile, settings);
  TileTaps<typename Arithmetic::Weight> rows(tile.rows, settings), columns(tile.columns, settings);
  Rows<const In> source{pointer_to<In>(tile.input.at(rows.covered.first, columns.covered.first)),
                        tile.input.row_stride / int64_t{sizeof(In)}};
  int64_t channels = tile.channels, row_length = tile.columns.length * channels;
  std::vector<Pixel> between, pixels(tile.rows.length * row_length);
  Rows<Pixel> result{pixels.data(), row_length};
  if (tile.is_vertical_first) {
    int64_t stride = columns.covered.count * channels;
    between.resize(tile.rows.length * stride);
    resize_down(arithmetic, source, stride, rows, {between.data(), stride});
    resize_across(arithmetic, Rows<const Pixel>{between.data(), stride}, tile.rows.length, channels,
                  columns, result);
  } else {
    between.resize(rows.covered.count * row_length);
    resize_across(arithmetic, source, rows.covered.count, channels, columns,
                  {between.data(), row_length});
    resize_down(arithmetic, Rows<const Pixel>{between.data(), row_length}, row_length, rows,
                result);
  }
  return pixels;
}

// Stores `convert(pixel(row)[column], row, column)` for one channel.
template <typename In, typename Pixels, typename Convert>
void store_channel(const ResampleSample &tile, const ResampleSettings &settings, Pixels pixels,
                   int channel, Convert convert) {
  const int64_t stride = tile.output.column_stride;
  const int width = tile.columns.length;
  int first = 0, end = width;  // of the columns inside the image
  while (first < end && !tile.columns.is_inside(tile.position_of(first))) ++first;
  while (first < end && !tile.columns.is_inside(tile.position_of(end - 1))) --end;
  const In fill = narrow<In>(settings.fill);
  for (int row = 0; row < tile.rows.length; ++row) {
    Address address = tile.output.at(row, 0, channel);
    int column = 0;
    auto store_up_to = [&](int limit, auto pixel_at) {
      for (; column < limit; ++column, address += stride) {
        auto value = convert(pixel_at(column), row, column);
        *pointer_to<decltype(value)>(address) = value;
      }
    };
    if (tile.rows.is_inside(row)) {
      store_up_to(first, [=](int) { return fill; });
      store_up_to(end, pixels(row, channel));
    }
    store_up_to(width, [=](int) { return fill; });
  }
}

// `pixels(row, channel)` is a function of the output's column.
template <typename In, typename Pixels>
void finish(const ResampleSample &tile, const ResampleSettings &settings, Pixels pixels) {
  bool varies = tile.has_parameters_by_pixel();
  for (int channel = 0; channel < tile.channels; ++channel) {
    auto store = [&](auto convert) { store_channel<In>(tile, settings, pixels, channel, convert); };
    if (settings.keeps_values) {
      store([](In pixel, int, int) { return pixel; });
      continue;
    }
    Standardizer common = tile.standardizer(settings, 0, 0, channel);
    visit_type(settings.output_type, [&]<typename Out>(Out) {
      if constexpr (std::is_same_v<In, uint8_t>) {
        if (!varies) {
          std::array<Out, 256> table;
          for (int level = 0; level < 256; ++level) table[level] = narrow<Out>(common(level));
          return store([&](In level, int, int) { return table[level]; });
        }
      }
      store([&](In pixel, int row, int column) {
        Standardizer own = varies ? tile.standardizer(settings, row, column, channel) : common;
        return narrow<Out>(own(widen<double>(pixel)));
      });
    });
  }
}

// For masks and crops, where each output is one source pixel.
template <typename In>
void select(const ResampleSample &tile, const ResampleSettings &settings) {
  auto source_of = [&](const Stretch &stretch, int position) {
    return footprint_of(stretch, settings.filter, settings.input_type, position).first;
  };
  std::vector<int64_t> offsets(tile.columns.length);
  for (int column = 0; column < tile.columns.length; ++column)
    offsets[column] = source_of(tile.columns, tile.position_of(column)) * tile.input.column_stride;
  finish<In>(tile, settings, [&](int row, int channel) {
    return [start = tile.input.at(source_of(tile.rows, row), 0, channel), offsets = offsets.data()](
               int column) { return *pointer_to<In>(start + offsets[column]); };
  });
}

template <typename In>
void resample(const ResampleSample &tile, const ResampleSettings &settings) {
  if (only_selects(tile.rows, settings.filter) && only_selects(tile.columns, settings.filter))
    return select<In>(tile, settings);
  auto pixels = resized<In>(tile, settings);
  const int64_t width = tile.columns.length,
                step = tile.is_mirrored ? -tile.channels : tile.channels;
  finish<In>(tile, settings, [&](int row, int channel) {
    const auto *first = &pixels[(row * width + tile.position_of(0)) * tile.channels + channel];
    return [first, step](int column) -> In {
      if constexpr (std::is_same_v<In, uint8_t>) return first[column * step];
      return narrow<In>(double(first[column * step]));
    };
  });
}

int tile_length(const Stretch &stretch, int most) {
  return int(clamp<double>(kCoveredPixels / stretch.scale(), 16, most));
}

// A tile is a sample with a smaller window.
ResampleSample tile_of(const ResampleSample &sample, int top, int left, int height, int width) {
  ResampleSample tile = sample;
  tile.rows.length = height = std::min(height, sample.rows.length - top);
  tile.columns.length = width = std::min(width, sample.columns.length - left);
  tile.rows.start += top;
  tile.columns.start += std::min(sample.position_of(left), sample.position_of(left + width - 1));
  for (Image *image : {&tile.output, &tile.mean, &tile.stddev}) image->start = image->at(top, left);
  return tile;
}

}  // namespace

void run(std::span<const ResampleSample> samples, const ResampleSettings &settings,
         Workers &workers) {
  for (const ResampleSample &sample : samples) {
    int height = tile_length(sample.rows, kTileRows);
    int width = tile_length(sample.columns, kTileColumns);
    for (int top = 0; top < sample.rows.length; top += height) {
      for (int left = 0; left < sample.columns.length; left += width) {
        ResampleSample tile = tile_of(sample, top, left, height, width);
        workers.add(
            [tile, &settings] {
              visit_type(settings.input_type,
                         [&]<typename In>(In) { resample<In>(tile, settings); });
            },
            most_covered(tile.rows, settings.filter, tile.rows.length));
      }
    }
  }
  workers.finish();
}

}  // namespace dali_norm::cpu
