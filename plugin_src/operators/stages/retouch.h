// torchvision's colour operations and warps on bytes, pixel by pixel, for host and device.
//
// Products are fused exactly where torchvision's are. A level more or less would not matter, but
// that a later operation, such as solarizing, can turn it into 255.
#pragma once

#include <cuda_runtime_api.h>

#include "operators/stages/pillow_warp.h"
#include "operators/stages/voxels.h"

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
  kInvert,
  kSolarizeAdd,
  kGrey,
  kBlurX,
  kBlurY,
  // Pillow's translations, which have the other sign and keep fractions. A share is of the side.
  kShiftX,
  kShiftY,
  kShiftXShare,
  kShiftYShare,
  kTranslateXShare,
  kTranslateYShare,
};

// A warp's number may have a multiple of `kStyleStep` added. Without, it rounds as on tensors.
enum class Style : int { kTensor, kNearest, kBilinear, kBicubic };
constexpr int kStyleStep = 100, kLargestRadius = 16;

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
  float rest;  // 1 - amount
  Style style;
  uint8_t fill[kMostChannels];
  union {
    float warp[2][3];  // from a pixel's offset from the middle to its source's, scaled to -1..1
    PillowWarp pillow;
    struct {
      int radius;
      uint16_t weights[kLargestRadius + 1];  // from the centre outwards, in 2^-15
    } blur;
  };

  DN_SHARED int pixels() const { return height * width; }
  DN_SHARED bool is_warp() const {
    return (operation >= kShearX && operation <= kRotate) || operation >= kShiftX;
  }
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
    case kInvert: return 255 - level;
    case kSolarizeAdd: return level < 128 ? truncated(level + step.amount) : level;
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

template <typename T, typename Fill>
DN_SHARED void select_pixel(const Step &step, int index, Fill fill) {
  int source = step.pillow.nearest(index % step.width, index / step.width, step.width, step.height);
  for (int channel = 0; channel < step.channels; ++channel) {
    pointer_to<T>(step.output)[index * step.channels + channel] =
        source < 0 ? fill(channel)
                   : pointer_to<const T>(step.input)[source * step.channels + channel];
  }
}

DN_SHARED void warp_as_pillow(const Step &step, int index, uint8_t *output) {
  // A run-time index would move the step out of the GPU's registers.
  auto fill = [&](int channel) {
    return channel == 0 ? step.fill[0] : (channel == 1 ? step.fill[1] : step.fill[2]);
  };
  if (step.style == Style::kNearest) return select_pixel<uint8_t>(step, index, fill);
  const Bytes image{pointer_to<const uint8_t>(step.input), step.width, step.height, step.channels};
  const auto [x, y] = step.pillow.source(index % step.width, index / step.width);
  for (int channel = 0; channel < step.channels; ++channel) {
    output[channel] = !image.holds(x, y)               ? fill(channel)
                      : step.style == Style::kBilinear ? image.bilinear(x, y, channel)
                                                       : image.bicubic(x, y, channel);
  }
}

DN_SHARED void blur_pixel(const Step &step, const uint16_t *weights, int index,
                          const uint8_t *pixel, uint8_t *output) {
  const bool is_across = step.operation == kBlurX;
  const int at = is_across ? index % step.width : index / step.width,
            extent = is_across ? step.width : step.height;
  for (int channel = 0; channel < step.channels; ++channel) {
    int sum = 1 << 14;
    for (int tap = -step.blur.radius; tap <= step.blur.radius; ++tap) {
      int offset = (mirrored(at + tap, extent) - at) * (is_across ? 1 : step.width);
      sum += weights[tap < 0 ? -tap : tap] * pixel[offset * step.channels + channel];
    }
    output[channel] = sum >> 15;
  }
}

// `weights` are those of the step's blur.
DN_SHARED void write_pixel(const Step &step, const Tables &tables, const uint16_t *weights,
                           int index) {
  const uint8_t *pixel = pointer_to<const uint8_t>(step.input) + index * step.channels;
  uint8_t *output = pointer_to<uint8_t>(step.output) + index * step.channels;
  if (step.is_warp()) {
    step.style == Style::kTensor ? warp_pixel<uint8_t>(step, index, 0)
                                 : warp_as_pillow(step, index, output);
  } else if (step.operation == kBlurX || step.operation == kBlurY) {
    blur_pixel(step, weights, index, pixel, output);
  } else if (step.operation == kGrey && step.channels == 3) {
    output[0] = output[1] = output[2] =
        (pixel[0] * 19595 + pixel[1] * 38470 + pixel[2] * 7471 + 0x8000) >> 16;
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
  if (step.is_warp() && step.style == Style::kTensor) return warp_pixel<T>(step, index, fill);
  if (step.is_warp()) return select_pixel<T>(step, index, [=](int) { return T(fill); });
  for (int at = index * step.channels; at < (index + 1) * step.channels; ++at)
    pointer_to<T>(step.output)[at] = pointer_to<const T>(step.input)[at];
}

// On the host.
void run_on_image(Step step);
void run_on_mask(Step step, Type type, int fill);
// Sets a warp's matrix, or a blur's weights, from the rest.
void prepare(Step &step);

// Runs one step of each image. `steps` and `scratch` are on the device, `count` of each.
cudaError_t launch(const Step *steps, Histograms *scratch, int count, int most_pixels,
                   cudaStream_t stream);
cudaError_t launch_on_masks(const Step *steps, Type type, int fill, int count, int most_pixels,
                            cudaStream_t stream);

}  // namespace dali_norm::retouch
