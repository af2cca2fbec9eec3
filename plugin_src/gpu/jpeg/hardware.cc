#include "gpu/jpeg/hardware.h"

#include <vector>

#include "core/library.h"
#include "gpu/jpeg/colours.h"

namespace dali_norm::gpu {

static int knob(const char *name, int value) {
  const char *text = getenv(name);
  return text ? atoi(text) : value;
}

struct Nvjpeg {
  static constexpr int kHardware = 3, kPlanes = 1, kLackOfMemory = 5;
  enum Chroma : int { k444, k422, k420, kGrey = 6 };
  struct Image {
    uint8_t *planes[4];
    size_t pitches[4];
  };

  void *library;
  int (*create)(int, void *, void *, unsigned, void **) = Symbol{library, "nvjpegCreateEx"};
  int (*destroy)(void *) = Symbol{library, "nvjpegDestroy"};
  int (*create_state)(void *, void **) = Symbol{library, "nvjpegJpegStateCreate"};
  int (*destroy_state)(void *) = Symbol{library, "nvjpegJpegStateDestroy"};
  int (*info)(void *, const uint8_t *, size_t, int *, Chroma *, int *, int *) = Symbol{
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

JpegLane::JpegLane(void *library, Allocate allocate)
    : nvjpeg_(Nvjpeg::in(library)), allocate_(std::move(allocate)) {
  void *handle, *state;
  Nvjpeg::check(nvjpeg_.create(Nvjpeg::kHardware, nullptr, nullptr, knob("J_FLAGS", 0), &handle));
  handle_.reset(handle, nvjpeg_.destroy);
  Nvjpeg::check(nvjpeg_.create_state(handle, &state));
  state_.reset(state, nvjpeg_.destroy_state);
  cudaEvent_t event;
  check(cudaEventCreateWithFlags(
      &event, cudaEventDisableTiming | (knob("J_BLOCK", 1) ? cudaEventBlockingSync : 0)));
  done_.reset(event, cudaEventDestroy);
  // nvJPEG launches a small kernel for each image. At a model's priority, each would wait for one
  // of the model's large ones.
  int lowest, highest;
  cudaStream_t stream;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking,
                                     knob("J_PRIORITY", 1) ? highest : lowest));
  stream_.reset(stream,
                [](cudaStream_t own) { cudaStreamSynchronize(own), cudaStreamDestroy(own); });
}

void JpegLane::decode(std::span<const Jpeg> jpegs, cudaEvent_t ready) {
  std::vector<JpegPlanes> images;
  std::vector<const uint8_t *> files;
  std::vector<size_t> sizes, starts;  // three starts an image
  size_t bytes = 0;
  for (const Jpeg &jpeg : jpegs) {
    int components, widths[4], heights[4];
    Nvjpeg::Chroma chroma;
    Nvjpeg::check(nvjpeg_.info(handle_.get(), jpeg.file.data(), jpeg.file.size(), &components,
                               &chroma, widths, heights));
    int height = heights[0], width = widths[0];
    bool is_grey = chroma == Nvjpeg::kGrey, is_turned = jpeg.orientation > 4;
    if (height != (is_turned ? jpeg.width : jpeg.height) ||
        width != (is_turned ? jpeg.height : jpeg.width) ||
        !(is_grey || (chroma >= Nvjpeg::k444 && chroma <= Nvjpeg::k420)))
      throw std::runtime_error("A JPEG is not the one that was scanned.");
    JpegPlanes image{.output = jpeg.output,
                     .height = height,
                     .width = width,
                     .luma_pitch = round_up(width, 64),
                     .chroma_pitch = is_grey ? 0 : round_up(widths[1], 64),
                     .halves_rows = chroma == Nvjpeg::k420,
                     .halves_columns = chroma != Nvjpeg::k444,
                     .orientation = jpeg.orientation};
    size_t luma = size_t(image.luma_pitch) * round_up(height, 16);
    size_t colour = is_grey ? 0 : size_t(image.chroma_pitch) * round_up(heights[1], 16);
    starts.insert(starts.end(), {bytes, bytes + luma, bytes + luma + colour});
    bytes += luma + 2 * colour;
    images.push_back(image), files.push_back(jpeg.file.data()), sizes.push_back(jpeg.file.size());
  }

  check(cudaEventSynchronize(done()));  // the state and the planes are in use until then
  if (bytes > capacity_) {
    planes_.reset(), capacity_ = 0;
    planes_ = allocate_(bytes + bytes / 4), capacity_ = bytes + bytes / 4;
  }
  std::vector<Nvjpeg::Image> targets(images.size());
  for (size_t index = 0; index < images.size(); ++index) {
    JpegPlanes &image = images[index];
    Nvjpeg::Image &target = targets[index];
    for (int plane = 0; plane < (image.chroma_pitch ? 3 : 1); ++plane) {
      target.planes[plane] = planes_.get() + starts[3 * index + plane];
      target.pitches[plane] = plane ? image.chroma_pitch : image.luma_pitch;
    }
    image.luma = target.planes[0], image.blue = target.planes[1], image.red = target.planes[2];
  }
  const bool rgb = knob("J_FLAGS", 0) & 32;
  if (rgb) {
    check(cudaStreamWaitEvent(stream_.get(), ready));
    for (size_t i = 0; i < images.size(); ++i)
      targets[i] = {{images[i].output}, {size_t(3 * images[i].width)}};
  }
  if (count_ != jpegs.size() || knob("J_INIT", 0))
    Nvjpeg::check(nvjpeg_.initialize(handle_.get(), state_.get(), count_ = jpegs.size(), 1,
                                     rgb ? 5 : Nvjpeg::kPlanes));
  int status = nvjpeg_.decode(handle_.get(), state_.get(), files.data(), sizes.data(),
                              targets.data(), stream_.get());
  if (status == 0 && !rgb) {
    check(cudaStreamWaitEvent(stream_.get(), ready));
    write_rgb(images, stream_.get());
  }
  check(cudaEventRecord(done(), stream_.get()));
  Nvjpeg::check(status);
}

}  // namespace dali_norm::gpu
