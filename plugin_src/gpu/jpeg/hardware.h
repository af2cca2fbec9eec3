// The GPU's JPEG decoder, by nvJPEG.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "gpu/context.h"

namespace dali_norm::gpu {

struct Jpeg {
  std::span<const uint8_t> file;   // baseline, in grey, 4:4:4, 4:2:2 or 4:2:0
  int height, width, orientation;  // the sides are the upright image's
  uint8_t *output;
};

struct Nvjpeg;

// One thread's way to the hardware, on a stream of its own.
class JpegLane {
 public:
  using Allocate = std::function<std::shared_ptr<uint8_t>(size_t bytes)>;

  JpegLane(void *library, Allocate allocate);

  // Takes up to `kMostJpegs`, and returns once they are queued. No output is written before
  // `ready`.
  void decode(std::span<const Jpeg> jpegs, cudaEvent_t ready);
  // Follows all that is queued.
  cudaEvent_t done() const { return done_.get(); }

 private:
  const Nvjpeg &nvjpeg_;
  Allocate allocate_;
  std::shared_ptr<uint8_t> planes_;
  size_t capacity_ = 0, count_ = 0;
  std::shared_ptr<void> handle_, state_;
  std::shared_ptr<CUevent_st> done_;
  std::shared_ptr<CUstream_st> stream_;  // the first to go, and it waits for its work
};

}  // namespace dali_norm::gpu
