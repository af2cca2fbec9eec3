#include "gpu/jpeg/colours.h"

namespace dali_norm::gpu {
namespace {

constexpr int kThreads = 256, kRowsPerBlock = kThreads / 32;

struct Images {
  JpegPlanes each[kMostJpegs];
};

// The chroma of two pixels, from column `2 * pair`. The nearer sample weighs 3 and the other 1.
__device__ int2 chroma_of(const JpegPlanes &image, const uint8_t *plane, int row, int pair) {
  if (!plane) return {128, 128};
  const uint8_t *near = plane + (row >> image.halves_rows) * image.chroma_pitch;
  if (!image.halves_columns) return {near[2 * pair], near[lesser(2 * pair + 1, image.width - 1)]};
  int left = greater(pair - 1, 0), right = lesser(pair + 1, (image.width - 1) / 2);
  if (!image.halves_rows)
    return {(3 * near[pair] + near[left] + 1) >> 2, (3 * near[pair] + near[right] + 2) >> 2};
  const uint8_t *far =
      plane + clamp(row / 2 + row % 2 * 2 - 1, 0, (image.height - 1) / 2) * image.chroma_pitch;
  auto blended = [&](int column) { return 3 * near[column] + far[column]; };
  return {(3 * blended(pair) + blended(left) + 8) >> 4,
          (3 * blended(pair) + blended(right) + 7) >> 4};
}

__device__ void write_pixel(uint8_t *pixel, int luma, int blue, int red) {
  blue -= 128, red -= 128;
  auto level = [=](int scaled) { return clamp(luma + ((scaled + 32768) >> 16), 0, 255); };
  pixel[0] = level(91881 * red);
  pixel[1] = level(-22554 * blue - 46802 * red);
  pixel[2] = level(116130 * blue);
}

// A warp makes a row of the stored image.
__global__ void __launch_bounds__(kThreads) colours_kernel(const __grid_constant__ Images images) {
  const JpegPlanes image = images.each[blockIdx.y];
  const int row = blockIdx.x * kRowsPerBlock + threadIdx.x / 32, turn = image.orientation;
  if (row >= image.height) return;
  const bool is_swapped = turn > 4;
  const bool reverses_rows = turn == 3 || turn == 4 || turn == 6 || turn == 7;
  const bool reverses_columns = turn == 2 || turn == 3 || turn == 7 || turn == 8;
  int row_step = 3 * (is_swapped ? 1 : image.width), step = 3 * (is_swapped ? image.height : 1);
  uint8_t *line = image.output + (reverses_rows ? image.height - 1 - row : row) * row_step;
  if (reverses_columns) line += (image.width - 1) * step, step = -step;
  const uint8_t *luma = image.luma + row * image.luma_pitch;
  for (int column = threadIdx.x % 32 * 2; column < image.width; column += 64) {
    int2 blue = chroma_of(image, image.blue, row, column / 2);
    int2 red = chroma_of(image, image.red, row, column / 2);
    uchar2 levels = *reinterpret_cast<const uchar2 *>(luma + column);
    write_pixel(line + column * step, levels.x, blue.x, red.x);
    if (column + 1 < image.width) write_pixel(line + (column + 1) * step, levels.y, blue.y, red.y);
  }
}

}  // namespace

void write_rgb(std::span<const JpegPlanes> images, cudaStream_t stream) {
  Images all{};
  int rows = 0, count = 0;
  for (const JpegPlanes &image : images)
    all.each[count++] = image, rows = greater(rows, image.height);
  colours_kernel<<<dim3(divide_up(rows, kRowsPerBlock), count), kThreads, 0, stream>>>(all);
  check(cudaGetLastError());
}

}  // namespace dali_norm::gpu
