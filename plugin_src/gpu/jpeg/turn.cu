#include "gpu/jpeg/turn.h"

namespace dali_norm::gpu {
namespace {

constexpr int kSide = 16;  // of a block, which is square so that it reads whole sectors either way

__global__ void turn_kernel(const uchar3 *corner, int row_step, int column_step, int height,
                            int width, uchar3 *output) {
  int row = blockIdx.y * kSide + threadIdx.y, column = blockIdx.x * kSide + threadIdx.x;
  if (row < height && column < width)
    output[row * width + column] = corner[row * row_step + column * column_step];
}

}  // namespace

void turn_upright(const uint8_t *stored, int orientation, int height, int width, uint8_t *output,
                  cudaStream_t stream) {
  const auto *corner = reinterpret_cast<const uchar3 *>(stored);
  int row_step = orientation > 4 ? 1 : width, column_step = orientation > 4 ? height : 1;
  // 3, 4, 7 and 8 reverse the rows, and 2, 3, 6 and 7 the columns.
  if ((orientation - 1) % 4 >= 2) corner += (height - 1) * row_step, row_step = -row_step;
  if (orientation % 4 >= 2) corner += (width - 1) * column_step, column_step = -column_step;
  turn_kernel<<<dim3(divide_up(width, kSide), divide_up(height, kSide)), dim3(kSide, kSide), 0,
                stream>>>(corner, row_step, column_step, height, width,
                          reinterpret_cast<uchar3 *>(output));
  check(cudaGetLastError());
}

}  // namespace dali_norm::gpu
