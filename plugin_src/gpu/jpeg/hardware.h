// The GPU's JPEG decoder, by nvJPEG.
#pragma once

#include <memory>
#include <span>

#include "gpu/context.h"

namespace dali_norm::gpu {

struct Jpeg {
  std::span<const uint8_t> file;   // baseline, with sides of up to 16,384
  int height, width, orientation;  // the sides are the upright image's
  uint8_t *output;
  uint8_t *stored;  // the same, or as much room for the pixels before they are turned
};

struct Nvjpeg;

// One thread's way to the hardware, on a stream of its own.
class JpegLane {
 public:
  // Chroma is repeated, unless it `interpolates`.
  JpegLane(void *library, bool interpolates);

  // How many images the hardware decodes at once.
  int engines() const;
  // To RGB. It starts after `ready`, and returns once the last are queued.
  void decode(std::span<const Jpeg> jpegs, cudaEvent_t ready);
  // Follows all that is queued.
  cudaEvent_t done() const { return done_.get(); }

 private:
  const Nvjpeg &nvjpeg_;
  size_t count_ = 0;  // that the state is set up for
  std::shared_ptr<void> handle_, state_;
  std::shared_ptr<CUevent_st> done_;
  std::shared_ptr<CUstream_st> stream_;  // the first to go, and it waits for its work
};

}  // namespace dali_norm::gpu
