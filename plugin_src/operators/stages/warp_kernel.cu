// A thread for each voxel of a brick. A turned row crosses many cache lines, so bricks are compact.
#include "operators/stages/warp.h"

namespace dali_norm::warp {
namespace {

constexpr int kThreads = 256;

// The threads' extents along D, H and W, and how many steps each takes along the first of the rank.
template <int kRank>
struct Brick {
  static constexpr int kZ = kRank == 3 ? 2 : 1, kX = kRank == 3 ? 16 : 32, kY = kThreads / kZ / kX;
  static constexpr int kSteps = 8;
  static constexpr int kDepth = kRank == 3 ? kZ * kSteps : 1,
                       kHeight = kRank == 3 ? kY : kY * kSteps;

  unsigned across, down, count;

  DN_SHARED explicit Brick(const Voxels &target)
      : across(divide_up<unsigned>(target.sides[2], kX)),
        down(divide_up<unsigned>(target.sides[1], kHeight)),
        count(across * down * divide_up<unsigned>(target.sides[0], kDepth)) {}
};

template <typename T, int kTaps, int kRank>
__device__ void write_bricks(const Warp &warp, const Style &style) {
  using Shape = Brick<kRank>;
  const Shape bricks(warp.target);
  const int *sides = warp.target.sides;
  for (unsigned brick = blockIdx.x; brick < bricks.count; brick += gridDim.x) {
    int x = brick % bricks.across * Shape::kX + threadIdx.x % Shape::kX;
    int y =
        brick / bricks.across % bricks.down * Shape::kHeight + threadIdx.x / Shape::kX % Shape::kY;
    int z =
        brick / bricks.across / bricks.down * Shape::kDepth + threadIdx.x / Shape::kX / Shape::kY;
#pragma unroll 1
    for (int step = 0; step < Shape::kSteps && x < sides[2] && y < sides[1] && z < sides[0];
         ++step) {
      write_voxel<T, kTaps, kRank>(warp, style, z, y, x);
      kRank == 3 ? z += Shape::kZ : y += Shape::kY;
    }
  }
}

template <int kTaps, int kRank>
__global__ void __launch_bounds__(kThreads)
    warp_kernel(const Warp *warps, int count, const Style style) {
  if (sample_of_block() >= count) return;
  const Warp warp = warps[sample_of_block()];
  if (warp.selects != (kTaps == 1)) return;
  visit_type(style.type, [&](auto tag) { write_bricks<decltype(tag), kTaps, kRank>(warp, style); });
}

template <int kTaps, int kRank>
void launch_for(std::span<const Warp> warps, const Warp *uploaded, const Style &style,
                cudaStream_t stream) {
  unsigned most = 0;
  for (const Warp &warp : warps) {
    if (warp.selects == (kTaps == 1)) most = greater(most, Brick<kRank>(warp.target).count);
  }
  if (most == 0) return;
  warp_kernel<kTaps, kRank>
      <<<grid_for(warps.size(), most), kThreads, 0, stream>>>(uploaded, warps.size(), style);
}

}  // namespace

cudaError_t launch(std::span<const Warp> warps, const Warp *uploaded, const Style &style,
                   cudaStream_t stream) {
  visit_style(style, [&](auto taps, auto rank) {
    launch_for<1, decltype(rank)::value>(warps, uploaded, style, stream);
    launch_for<decltype(taps)::value, decltype(rank)::value>(warps, uploaded, style, stream);
  });
  return cudaGetLastError();
}

}  // namespace dali_norm::warp
