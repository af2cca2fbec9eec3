#pragma once

#include "gpu/context.h"

namespace dali_norm::gpu {

// Makes RGB pixels upright, as EXIF's `orientation` says. The sides are the upright image's.
void turn_upright(const uint8_t *stored, int orientation, int height, int width, uint8_t *output,
                  cudaStream_t stream);

}  // namespace dali_norm::gpu
