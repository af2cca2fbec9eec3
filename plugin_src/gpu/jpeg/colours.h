// From a JPEG's decoded planes to upright RGB, with libjpeg's arithmetic and so Pillow's pixels.
#pragma once

#include <span>

#include "gpu/context.h"

namespace dali_norm::gpu {

struct JpegPlanes {
  const uint8_t *luma, *blue, *red;  // the last two are null in a grey image
  uint8_t *output;
  int height, width, luma_pitch, chroma_pitch;
  bool halves_rows, halves_columns;  // of the chroma
  int orientation;                   // EXIF's
};

constexpr int kMostJpegs = 64;  // so that they travel with the launch

void write_rgb(std::span<const JpegPlanes> images, cudaStream_t stream);

}  // namespace dali_norm::gpu
