// Pillow's affine transform of bytes, operation for operation. So the files that use it are
// compiled with no fused multiply-add.
#pragma once

#include "core/types.h"

namespace dali_norm::retouch {

struct Point {
  double x, y;
};

struct PillowWarp {
  double matrix[2][3];  // from a place in the output to one in the source

  DN_SHARED Point source(int column, int row) const {
    auto along = [&](const double *own) {
      return own[0] * (column + 0.5) + own[1] * (row + 0.5) + own[2];
    };
    return {along(matrix[0]), along(matrix[1])};
  }

  // The pixel's index, or -1. Unless it only translates, Pillow has 16 bits after the point.
  DN_SHARED int nearest(int column, int row, int width, int height) const {
    auto fixed = [](double value) { return floor(value * 65536 + 0.5) / 65536; };
    auto along = [&](const double *own) {
      return fixed(own[0]) * column + fixed(own[1]) * row +
             fixed(own[2] + own[0] * 0.5 + own[1] * 0.5);
    };
    auto [x, y] = matrix[0][1] == 0 && matrix[1][0] == 0
                      ? source(column, row)
                      : Point{along(matrix[0]), along(matrix[1])};
    return x >= 0 && x < width && y >= 0 && y < height ? int(y) * width + int(x) : -1;
  }
};

struct Bytes {
  const uint8_t *values;
  int width, height, channels;

  DN_SHARED bool holds(double x, double y) const {
    return x >= 0 && x < width && y >= 0 && y < height;
  }

  // `mix` takes the taps along one axis, by their offsets, and the way from tap 0 to tap 1.
  template <typename Mix>
  DN_SHARED double mixed(double x, double y, int channel, Mix mix) const {
    const double left = floor(x - 0.5), top = floor(y - 0.5);
    auto of_row = [&](int down) {
      const uint8_t *row =
          values + clamp(int(top) + down, 0, height - 1) * width * channels + channel;
      return mix(
          [&](int across) { return int{row[clamp(int(left) + across, 0, width - 1) * channels]}; },
          x - 0.5 - left);
    };
    return mix(of_row, y - 0.5 - top);
  }

  DN_SHARED uint8_t bilinear(double x, double y, int channel) const {
    return uint8_t(mixed(x, y, channel, [](auto tap, double way) {
      auto a = tap(0), b = tap(1);
      return a + (b - a) * way;
    }));
  }

  DN_SHARED uint8_t bicubic(double x, double y, int channel) const {
    double level = mixed(x, y, channel, [](auto tap, double way) {
      auto a = tap(-1), b = tap(0), c = tap(1), d = tap(2);
      return b + way * ((c - a) + way * ((2 * (a - b) + c - d) + way * (b - a - c + d)));
    });
    return uint8_t(clamp(level, 0.0, 255.0));
  }
};

}  // namespace dali_norm::retouch
