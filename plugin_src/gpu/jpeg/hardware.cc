#include "gpu/jpeg/hardware.h"

#include <vector>

#include "core/library.h"
#include "gpu/jpeg/turn.h"

namespace dali_norm::gpu {

struct Nvjpeg {
  static constexpr int kHardware = 3, kInterpolation = 1 << 5, kRgb = 5, kLackOfMemory = 5,
                       kNoHardware = 7;
  struct Image {
    uint8_t *planes[4];
    size_t pitches[4];
  };

  void *library;
  int (*create)(int, void *, void *, unsigned, void **) = Symbol{library, "nvjpegCreateEx"};
  int (*destroy)(void *) = Symbol{library, "nvjpegDestroy"};
  int (*engines)(void *, unsigned *, unsigned *) = Symbol{library, "nvjpegGetHardwareDecoderInfo"};
  int (*create_state)(void *, void **) = Symbol{library, "nvjpegJpegStateCreate"};
  int (*destroy_state)(void *) = Symbol{library, "nvjpegJpegStateDestroy"};
  int (*info)(void *, const uint8_t *, size_t, int *, int *, int *, int *) = Symbol{
      library, "nvjpegGetImageInfo"};
  int (*initialize)(void *, void *, int, int, int) = Symbol{library,
                                                            "nvjpegDecodeBatchedInitialize"};
  int (*decode)(void *, void *, const uint8_t *const *, const size_t *, Image *,
                cudaStream_t) = Symbol{library, "nvjpegDecodeBatched"};

  static const Nvjpeg &in(void *library) {
    static const Nvjpeg nvjpeg{library};
    return nvjpeg;
  }
  static void check(int status) {
    if (status == kLackOfMemory) throw std::bad_alloc();
    if (status)
      throw std::runtime_error("nvJPEG fails with status " + std::to_string(status) + ".");
  }
};

JpegLane::JpegLane(void *library, bool interpolates) : nvjpeg_(Nvjpeg::in(library)) {
  void *handle, *state;
  unsigned flags = interpolates ? Nvjpeg::kInterpolation : 0;
  int status = nvjpeg_.create(Nvjpeg::kHardware, nullptr, nullptr, flags, &handle);
  if (status == Nvjpeg::kNoHardware) throw std::runtime_error("The GPU has no JPEG decoder.");
  Nvjpeg::check(status);
  handle_.reset(handle, nvjpeg_.destroy);
  Nvjpeg::check(nvjpeg_.create_state(handle, &state));
  state_.reset(state, nvjpeg_.destroy_state);
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming | cudaEventBlockingSync));
  done_.reset(event, cudaEventDestroy);
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_.reset(stream,
                [](cudaStream_t own) { cudaStreamSynchronize(own), cudaStreamDestroy(own); });
}

int JpegLane::engines() const {
  unsigned engines, cores;
  Nvjpeg::check(nvjpeg_.engines(handle_.get(), &engines, &cores));
  return greater<int>(engines * cores, 1);
}

void JpegLane::decode(std::span<const Jpeg> jpegs, cudaEvent_t ready) {
  std::vector<const uint8_t *> files;
  std::vector<size_t> sizes;
  std::vector<Nvjpeg::Image> targets;
  for (const Jpeg &jpeg : jpegs) {
    int components, chroma, widths[4], heights[4];
    Nvjpeg::check(nvjpeg_.info(handle_.get(), jpeg.file.data(), jpeg.file.size(), &components,
                               &chroma, widths, heights));
    std::pair sides(jpeg.height, jpeg.width);
    if (sides !=
        (jpeg.orientation > 4 ? std::pair(*widths, *heights) : std::pair(*heights, *widths)))
      throw std::runtime_error("A JPEG is not the one that was scanned.");
    files.push_back(jpeg.file.data()), sizes.push_back(jpeg.file.size());
    targets.push_back({{jpeg.stored}, {size_t{3} * *widths}});
  }
  check(cudaEventSynchronize(done()));  // the state is in use until then
  if (count_ != jpegs.size())
    Nvjpeg::check(
        nvjpeg_.initialize(handle_.get(), state_.get(), count_ = jpegs.size(), 1, Nvjpeg::kRgb));
  check(cudaStreamWaitEvent(stream_.get(), ready));
  int status = nvjpeg_.decode(handle_.get(), state_.get(), files.data(), sizes.data(),
                              targets.data(), stream_.get());
  for (const Jpeg &jpeg : jpegs) {
    if (jpeg.stored != jpeg.output)
      turn_upright(jpeg.stored, jpeg.orientation, jpeg.height, jpeg.width, jpeg.output,
                   stream_.get());
  }
  check(cudaEventRecord(done(), stream_.get()));
  Nvjpeg::check(status);
}

}  // namespace dali_norm::gpu
