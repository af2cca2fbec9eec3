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
// This is Pillow's for 8 bits.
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
  template <typename In>
  DN_SHARED static In rounded_to(int sum) {
    return rounded(sum);
  }
};

// Pillow's I;16 mode for uint16, and its F mode for the rest.
class WideArithmetic {
 public:
  using Weight = double;
  using Pixel = double;
  static constexpr double kStart = 0;

  // Selecting keeps all 32 bits of an integer, which may be a mask's id.
  DN_SHARED WideArithmetic(const ResampleSample &sample, const ResampleSettings &settings)
      : type_(settings.input_type),
        selects_(only_selects(sample.rows, settings.filter) &&
                 only_selects(sample.columns, settings.filter)) {}

  template <typename T>
  DN_SHARED double widened(T value) const {
    if constexpr (std::is_integral_v<T> && sizeof(T) == 4) {
      if (!selects_) return float(value);
    }
    return widen<double>(value);
  }
  DN_SHARED double rounded(double sum) const {
    if (type_ == Type::kU16) return int(clamp(sum + 0.5, 0.0, 65535.0));
    return selects_ ? sum : double(float(sum));
  }
  // The last pass's sum, as a value of the input's type.
  template <typename In>
  DN_SHARED In rounded_to(double sum) const {
    if constexpr (std::is_same_v<In, uint16_t>) {
      return uint16_t(int(clamp(sum + 0.5, 0.0, 65535.0)));
    } else if constexpr (std::is_integral_v<In> && sizeof(In) == 4) {
      return narrow<In>(rounded(sum));
    } else {
      return narrow<In>(float(sum));
    }
  }

 private:
  Type type_;
  bool selects_;
};

template <typename In>
using ArithmeticFor =
    std::conditional_t<std::is_same_v<In, uint8_t>, ByteArithmetic, WideArithmetic>;

}  // namespace dali_norm
