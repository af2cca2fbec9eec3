// The tuned path. A block holds one tile in shared memory. Where a cluster of blocks holds a whole
// slab, they exchange their moments on the chip and the input is read once.
#include <cooperative_groups.h>

#include "gpu/kernels.h"
#include "gpu/tile_apply.cuh"
#include "gpu/tile_reduce.cuh"
#include "gpu/work.h"

namespace dali_norm::gpu {
namespace {

// Byte offsets in dynamic shared memory. The tile's own moments are at 0.
struct SharedLayout {
  int affines, workspace, tile, size;

  SharedLayout(const SlabPlan &plan)
      : affines(plan.channels * sizeof(Moments)),
        workspace(affines + plan.channels * sizeof(Affine)),
        tile(round_up(workspace + reduce_workspace_bytes(plan.threads, plan.channels), 128)),
        size(tile + plan.tile_bytes + kTileSlack) {}
};

// Thread c brings this tile's moments for group c; `own` is where they are published.
__device__ Moments merge_over_cluster(const Moments *own, int blocks, int group, bool wanted) {
#if __CUDA_ARCH__ >= 900
  if (blocks > 1) {
    auto cluster = cooperative_groups::this_cluster();
    cluster.sync();
    Moments total{};
    for (int rank = 0; wanted && rank < blocks; ++rank) {
      total = merge(total, cluster.map_shared_rank(own, rank)[group]);
    }
    return total;
  }
#endif
  __syncthreads();
  return wanted ? own[group] : Moments{};
}

// A block must outlive its neighbours' reads of its shared memory.
__device__ void signal_reads_done(int blocks) {
#if __CUDA_ARCH__ >= 900
  if (blocks > 1) cooperative_groups::this_cluster().barrier_arrive();
#endif
}

__device__ void await_reads_done(int blocks) {
#if __CUDA_ARCH__ >= 900
  if (blocks > 1) cooperative_groups::this_cluster().barrier_wait();
#endif
}

template <typename In, typename Out>
__global__ void __launch_bounds__(kMaxSlabThreads, 2)
    slab_kernel(const __grid_constant__ Table<SlabWork> table, Pass pass, SharedLayout layout,
                const __grid_constant__ Settings settings) {
  extern __shared__ __align__(128) char shared[];
  __shared__ SlabWork work;
  auto *own = reinterpret_cast<Moments *>(shared);
  auto *affines = reinterpret_cast<Affine *>(shared + layout.affines);

  // The second pass runs backwards: what the first read last is still in L2.
  bool backwards = pass == Pass::kApply && settings.reduces();
  unsigned block = backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  table.fetch_owner(block, work);
  const Slabs &slabs = work.view;
  block -= unsigned(work.first_block);
  unsigned slices = unsigned(work.slices), slice = block % slices;
  Tile<In> tile;
  tile.slab = block / slices;
  tile.first_pixel = slice * work.tile_pixels;
  tile.pixels = int(clamp<int64_t>(slabs.pixels - tile.first_pixel, 0, work.tile_pixels));
  tile.channels = slabs.channels;
  tile.stride = blockDim.x / tile.channels * tile.channels;
  start_load(tile, slabs, shared + layout.tile);

  int channel = threadIdx.x, group = slabs.pools_channels ? 0 : channel;
  bool has_channel = channel < tile.channels;
  int64_t sample_group = tile.slab * slabs.groups_per_slab() + group;
  Moments moments{};
  if (pass == Pass::kApply) {
    if (has_channel && settings.reduces()) moments = work.scratch.total(sample_group);
  } else {
    prepare_reduce(tile, shared + layout.workspace);
    finish_load();
    moments = channel_moments(tile, shared + layout.workspace);
    if (has_channel) own[channel] = partial_of(moments, settings, slabs.locate(tile.slab, channel));
    if (slabs.pools_channels) {
      __syncthreads();
      for (int other = 1; channel == 0 && other < tile.channels; ++other)
        own[0] = merge(own[0], own[other]);
    }
    if (pass == Pass::kReduce) {
      if (channel < slabs.groups_per_slab())
        work.scratch.partial(sample_group, slice) = own[channel];
      return;
    }
    moments = merge_over_cluster(own, slices, group, has_channel);
    signal_reads_done(slices);
  }
  if (has_channel)
    affines[channel] = affine_of(moments, settings, slabs.locate(tile.slab, channel));
  finish_load();
  apply_tile<In, Out>(tile, slabs, affines, settings);
  if (pass == Pass::kFused) await_reads_done(slices);
}

}  // namespace

void launch(const Table<SlabWork> &table, Pass pass, const SlabPlan &plan, const Settings &settings,
            Context &context) {
  SharedLayout layout(plan);
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {unsigned(plan.cluster), 1, 1};
  cudaLaunchConfig_t config{
      table.blocks, unsigned(plan.threads), size_t(layout.size), context.stream,
      &cluster,     plan.cluster > 1};
  visit_tuned_types(settings, [&](auto in, auto out) {
    auto kernel = slab_kernel<decltype(in), decltype(out)>;
    if (layout.size > (40 << 10)) {
      // Always the same value, since other threads may be launching this kernel too.
      int most = context.limits.shared_bytes - (2 << 10);
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    }
    if (plan.cluster > 8)
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    check(cudaLaunchKernelEx(&config, kernel, table, pass, layout, settings));
  });
}

DeviceLimits current_device_limits() {
  int device;
  check(cudaGetDevice(&device));
  auto attribute = [&](cudaDeviceAttr which) {
    int value;
    check(cudaDeviceGetAttribute(&value, which, device));
    return value;
  };
  // Code built for an older GPU has no cluster support, whatever it runs on.
  cudaFuncAttributes built;
  check(cudaFuncGetAttributes(&built, slab_kernel<uint8_t, float>));
  bool clusters = built.ptxVersion >= 90 && attribute(cudaDevAttrClusterLaunch);
  return {attribute(cudaDevAttrMultiProcessorCount),
          attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor), clusters ? 8 : 1};
}

}  // namespace dali_norm::gpu
