// Crop, resize, window, flip and normalization: the job, and how its passes round.
#pragma once

#include "core/coefficients.h"
#include "core/taps.h"

namespace dali_norm {

struct ResampleSettings {
  Type input_type, output_type, mean_type, stddev_type;
  Filter filter;
  bool keeps_values;  // nothing is normalized, and the output has the input's type
  double fill;        // of the window outside the resized image; the input's type holds it
};

// Strides are in bytes.
struct Image {
  Address start;
  int64_t row_stride, column_stride, channel_stride;

  DN_SHARED Address at(int64_t row, int64_t column, int64_t channel = 0) const {
    return start + row * row_stride + column * column_stride + channel * channel_stride;
  }
  DN_SHARED bool varies_by_pixel() const { return row_stride != 0 || column_stride != 0; }
};

// Not empty. The input starts at the region, and its channels are interleaved: each plane of a
// planar image is a sample of its own. The parameters lie over the output.
struct ResampleSample {
  Image input, output, mean, stddev;
  Stretch rows, columns;
  int channels;
  uint16_t is_mirrored, is_vertical_first;

  // The position in the window that an output column shows.
  DN_SHARED int position_of(int column) const {
    return is_mirrored ? columns.length - 1 - column : column;
  }
  DN_SHARED bool is_inside(int row, int column) const {
    return rows.is_inside(row) && columns.is_inside(position_of(column));
  }
  DN_SHARED bool has_parameters_by_pixel() const {
    return mean.varies_by_pixel() || stddev.varies_by_pixel();
  }
  DN_SHARED Standardizer standardizer(const ResampleSettings &settings, int row, int column,
                                      int channel) const {
    double divisor = fabs(load(stddev.at(row, column, channel), settings.stddev_type));
    return {load(mean.at(row, column, channel), settings.mean_type), 0,
            divisor == 0 ? 0 : 1 / divisor};
  }
};

// A pass adds `weight * widened(value)` to `kStart` for each tap, and keeps `rounded(sum)`.
// The last may take `as_input(sum)` instead. This is Pillow's for 8 bits.
struct ByteArithmetic {
  using Weight = int;
  using Pixel = uint8_t;
  static constexpr int kStart = 1 << (kWeightBits - 1);

  DN_SHARED ByteArithmetic(const ResampleSample &, const ResampleSettings &) {}

  DN_SHARED static int widened(int value) { return value; }
  DN_SHARED static int rounded(int sum) {
#if __CUDA_ARCH__ >= 900
    return __vimin_s32_relu(sum >> kWeightBits, 255);
#else
    return clamp(sum >> kWeightBits, 0, 255);
#endif
  }
  DN_SHARED static uint8_t as_input(int sum) { return rounded(sum); }
};

// Pillow's I;16 mode for uint16, and its F mode for the rest.
template <typename In>
class WideArithmetic {
 public:
  using Weight = double;
  using Pixel = double;
  static constexpr double kStart = 0;

  DN_SHARED WideArithmetic(const ResampleSample &sample, const ResampleSettings &settings)
      : keeps_bits_(!kHolds<float, In> && only_selects(sample.rows, settings.filter) &&
                    only_selects(sample.columns, settings.filter)) {}

  template <typename T>
  DN_SHARED double widened(T value) const {
    if constexpr (!kHolds<float, T>) {
      if (!keeps_bits_) return float(value);
    }
    return widen<double>(value);
  }
  DN_SHARED double rounded(double sum) const {
    if constexpr (std::is_same_v<In, uint16_t>) return as_input(sum);
    return keeps_bits_ ? sum : double(float(sum));
  }
  DN_SHARED In as_input(double sum) const {
    if constexpr (std::is_same_v<In, uint16_t>) return int(clamp(sum + 0.5, 0.0, 65535.0));
    return kHolds<float, In> ? narrow<In>(float(sum)) : narrow<In>(rounded(sum));
  }

 private:
  bool keeps_bits_;  // of a 32-bit integer that is only selected, which may be a mask's id
};

template <typename In>
using ArithmeticFor =
    std::conditional_t<std::is_same_v<In, uint8_t>, ByteArithmetic, WideArithmetic<In>>;

}  // namespace dali_norm
