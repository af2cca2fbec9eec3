// torchvision's colour operations and warps on bytes, pixel by pixel, for host and device.
//
// Products are fused exactly where torchvision's are. A level more or less would not matter, but
// that a later operation, such as solarizing, can turn it into 255.
#pragma once

#include <cuda_runtime_api.h>

#include "core/types.h"

namespace dali_norm::retouch {

// Numbered as in pipelines/stages/pixel_operations.py. Stored pipelines hold these numbers.
enum Operation : int {
  kIdentity,
  kShearX,
  kShearY,
  kTranslateX,
  kTranslateY,
  kRotate,
  kBrightness,
  kSaturation,
  kContrast,
  kSharpness,
  kPosterize,
  kSolarize,
  kAutoContrast,
  kEqualize,
  kHue,
};

constexpr int kLevels = 256, kMostChannels = 3;

struct Histograms {
  unsigned counts[kMostChannels][kLevels];
};

struct Tables {
  uint8_t levels[kMostChannels][kLevels];
};

// One operation on one image in HWC.
struct Step {
  Address input, output;
  int height, width, channels;
  Operation operation;
  float amount;
  float rest;        // 1 - amount
  float warp[2][3];  // from a pixel's offset from the middle to its source's, scaled to -1..1

  DN_SHARED int pixels() const { return height * width; }
  DN_SHARED bool is_warp() const { return operation >= kShearX && operation <= kRotate; }
  DN_SHARED bool needs_histograms() const {
    return operation == kContrast || operation == kAutoContrast || operation == kEqualize;
  }
};

DN_SHARED uint8_t truncated(float level) { return uint8_t(clamp(level, 0.f, 255.f)); }

DN_SHARED uint8_t blended(const Step &step, float level, float other) {
  return truncated(fmaf(other, step.rest, level * step.amount));
}

DN_SHARED int grey_of(const Step &step, const uint8_t *pixel) {
  if (step.channels == 1) return pixel[0];
  return int(fmaf(float(pixel[2]), 0.114f, fmaf(float(pixel[1]), 0.587f, pixel[0] * 0.2989f)));
}

// Calls `count(channel, level)`. Contrast has one histogram, of grey.
template <typename Count>
DN_SHARED void survey(const Step &step, int index, Count count) {
  const uint8_t *pixel = pointer_to<const uint8_t>(step.input) + index * step.channels;
  if (step.operation == kContrast) return count(0, grey_of(step, pixel));
  for (int channel = 0; channel < step.channels; ++channel) count(channel, pixel[channel]);
}

DN_SHARED float mean_level(const unsigned *counts, int pixels) {
  uint64_t sum = 0;
  for (int level = 0; level < kLevels; ++level) sum += uint64_t(counts[level]) * level;
  return float(double(sum) / pixels);
}

DN_SHARED uint8_t stretched(const unsigned *counts, int level) {
  int least = kLevels, most = 0;
  for (int other = 0; other < kLevels; ++other) {
    if (counts[other]) least = lesser(least, other), most = other;
  }
  return most > least ? truncated((level - least) / ((most - least) * float(1. / 255))) : level;
}

DN_SHARED uint8_t equalized(const unsigned *counts, int pixels, int level) {
  unsigned below = 0, brightest = 0;
  for (int other = 0; other < kLevels; ++other) {
    if (other < level) below += counts[other];
    if (counts[other]) brightest = counts[other];
  }
  unsigned per_level = (pixels - brightest) / 255;
  return per_level ? lesser((below + per_level / 2) / per_level, 255u) : level;
}

// What becomes of a level. It stays, under an operation that looks at more than the level.
DN_SHARED uint8_t table_entry(const Step &step, const Histograms &found, int channel, int level) {
  switch (step.operation) {
    case kBrightness: return truncated(level * step.amount);
    case kContrast: return blended(step, level, mean_level(found.counts[0], step.pixels()));
    case kPosterize: return level & (0xff00 >> int(clamp(step.amount, 0.f, 8.f)));
    case kSolarize: return level >= step.amount ? 255 - level : level;
    case kAutoContrast: return stretched(found.counts[channel], level);
    case kEqualize: return equalized(found.counts[channel], step.pixels(), level);
    default: return level;
  }
}

DN_SHARED float source_along(const float *warp, float x, float y, int side) {
  return rintf(fmaf(fmaf(y, warp[1], x * warp[0]) + warp[2] + 1, 0.5f * side, -0.5f));
}

template <typename T>
DN_SHARED void warp_pixel(const Step &step, int index, T fill) {
  float x = index % step.width - 0.5f * (step.width - 1);
  float y = index / step.width - 0.5f * (step.height - 1);
  float column = source_along(step.warp[0], x, y, step.width);
  float row = source_along(step.warp[1], x, y, step.height);
  bool is_inside = column >= 0 && column < step.width && row >= 0 && row < step.height;
  int source = is_inside ? int(row) * step.width + int(column) : 0;
  for (int channel = 0; channel < step.channels; ++channel) {
    pointer_to<T>(step.output)[index * step.channels + channel] =
        is_inside ? pointer_to<const T>(step.input)[source * step.channels + channel] : fill;
  }
}

DN_SHARED uint8_t sharpened(const Step &step, const uint8_t *value) {
  int sum = 4 * *value;
  for (int row = -1; row <= 1; ++row) {
    for (int column = -1; column <= 1; ++column)
      sum += value[(row * step.width + column) * step.channels];
  }
  return truncated(fmaf(float((sum + 6) / 13 - *value), step.rest, float(*value)));
}

// Walks round the hexagon of the colours with this pixel's least and greatest level.
DN_SHARED void turn_hue(const uint8_t *pixel, float turns, uint8_t *output) {
  int red = pixel[0], green = pixel[1], blue = pixel[2];
  int most = greater(red, greater(green, blue)), side = most - lesser(red, lesser(green, blue));
  int start =
      most == red ? green - blue : (most == green ? 2 * side + blue - red : 4 * side + red - green);
  double place = start + 6. * side * turns;
  for (int channel = 0; channel < 3; ++channel) {
    double away = fabs(place - 2 * side * channel);
    away = lesser(away, fabs(away - 6 * side));
    output[channel] = uint8_t((most - clamp<double>(away - side, 0, side)) * (255.999 / 255));
  }
}

DN_SHARED bool has_all_neighbours(const Step &step, int index) {
  int row = index / step.width, column = index % step.width;
  return row > 0 && row < step.height - 1 && column > 0 && column < step.width - 1;
}

DN_SHARED void write_pixel(const Step &step, const Tables &tables, int index) {
  const uint8_t *pixel = pointer_to<const uint8_t>(step.input) + index * step.channels;
  uint8_t *output = pointer_to<uint8_t>(step.output) + index * step.channels;
  if (step.is_warp()) {
    warp_pixel<uint8_t>(step, index, 0);
  } else if (step.operation == kHue && step.channels == 3) {
    turn_hue(pixel, step.amount, output);
  } else if (step.operation == kSaturation && step.channels == 3) {
    float grey = grey_of(step, pixel);
    for (int channel = 0; channel < 3; ++channel)
      output[channel] = blended(step, pixel[channel], grey);
  } else if (step.operation == kSharpness && has_all_neighbours(step, index)) {
    for (int channel = 0; channel < step.channels; ++channel)
      output[channel] = sharpened(step, pixel + channel);
  } else {
    for (int channel = 0; channel < step.channels; ++channel)
      output[channel] = tables.levels[channel][pixel[channel]];
  }
}

template <typename Visitor>
auto visit_mask_type(Type type, Visitor visitor) {
  return type == Type::kI8    ? visitor(int8_t{})
         : type == Type::kI16 ? visitor(int16_t{})
                              : visitor(int32_t{});
}

template <typename T>
DN_SHARED void write_mask_pixel(const Step &step, int index, int fill) {
  if (step.is_warp()) return warp_pixel<T>(step, index, fill);
  for (int at = index * step.channels; at < (index + 1) * step.channels; ++at)
    pointer_to<T>(step.output)[at] = pointer_to<const T>(step.input)[at];
}

// Runs one step of each image. `steps` and `scratch` are on the device, `count` of each.
cudaError_t launch(const Step *steps, Histograms *scratch, int count, int most_pixels,
                   cudaStream_t stream);
cudaError_t launch_on_masks(const Step *steps, Type type, int fill, int count, int most_pixels,
                            cudaStream_t stream);

}  // namespace dali_norm::retouch
