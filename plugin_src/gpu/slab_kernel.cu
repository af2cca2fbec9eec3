// The tuned path. A block holds one tile in shared memory. Where a cluster of blocks holds a whole
// slab, they exchange their moments on the chip and the input is read once.
#include <cooperative_groups.h>

#include "gpu/chain.cuh"
#include "gpu/kernels.h"
#include "gpu/tile_apply.cuh"
#include "gpu/tile_reduce.cuh"
#include "gpu/work.h"

namespace dali_norm::gpu {
namespace {

// Byte offsets in dynamic shared memory. The tile's own moments are at 0.
struct SharedLayout {
  int affines, shifts, workspace, tile, size;

  SharedLayout(const SlabPlan &plan)
      : affines(plan.channels * sizeof(Moments)),
        shifts(affines + plan.channels * sizeof(Affine)),
        workspace(round_up<int>(shifts + plan.channels * sizeof(float), 16)),
        tile(round_up(workspace + reduce_workspace_bytes(plan.threads, plan.channels), 128)),
        size(tile + greater<int>(plan.tile_bytes + kTileSlack, plan.threads * sizeof(Moments))) {}
};

// Thread c brings this tile's moments for group c; `own` is where they are published.
__device__ Moments merge_over_cluster(const Moments *own, int blocks, int group, bool wanted,
                                      bool extrema) {
#if __CUDA_ARCH__ >= 900
  if (blocks > 1) {
    auto cluster = cooperative_groups::this_cluster();
    cluster.sync();
    return merge_parts(0, wanted ? blocks : 0, 1, extrema,
                       [&](int rank) { return cluster.map_shared_rank(own, rank)[group]; });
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
  auto *shifts = reinterpret_cast<float *>(shared + layout.shifts);

  // A second pass runs backwards: what the first read last is still in L2.
  bool chained = pass == Pass::kChained;
  unsigned block =
      pass == Pass::kApply && settings.reduces() ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  if (chained) block = take_ticket(table);
  table.fetch_owner(block, work);
  block -= unsigned(work.first_block);
  if (chained) pass = work.applies ? Pass::kApply : Pass::kReduce;
  if (chained && work.applies) block = unsigned(work.blocks) - 1 - block;
  const Slabs &slabs = work.view;
  unsigned slices = unsigned(work.slices);
  Tile<In> tile(work, block);
  start_load(tile, slabs, shared + layout.tile, pass != Pass::kReduce);

  int channel = threadIdx.x, group = slabs.pools_channels ? 0 : channel;
  bool has_channel = channel < tile.channels;
  int64_t sample_group = tile.slab * slabs.groups_per_slab() + group;
  Moments moments{};
  if (pass == Pass::kApply) {
    if (chained) await_merge(table, work);
    if (has_channel && settings.reduces()) moments = load_past_l1(work.scratch.total(sample_group));
  } else {
    prepare_reduce(tile, shared + layout.workspace);
    finish_load();
    moments = reduce_tile(tile, settings, shared + layout.workspace);
    if (has_channel) own[channel] = partial_of(moments, settings, slabs.locate(tile.slab, channel));
    if (slabs.pools_channels) {
      __syncthreads();
      for (int other = 1; channel == 0 && other < tile.channels; ++other) {
        own[0] = merge(own[0], own[other], settings.extrema);
      }
    }
    if (pass == Pass::kReduce) {
      if (channel < slabs.groups_per_slab())
        work.scratch.partial(sample_group, tile.slice) = own[channel];
      if (chained)
        merge_if_last(table, work, settings.extrema,
                      reinterpret_cast<Moments *>(shared + layout.tile));
      return;
    }
    moments = merge_over_cluster(own, slices, group, has_channel, settings.extrema);
    signal_reads_done(slices);
  }
  if (has_channel) {
    PerOperand at = slabs.locate(tile.slab, channel);
    affines[channel] = affine_of(moments, settings, at);
    shifts[channel] = settings.parameter(kShift, at);
  }
  finish_load();
  apply_tile<In, Out>(tile, slabs, affines, shifts, settings);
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
          attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor), attribute(cudaDevAttrL2CacheSize),
          clusters ? 8 : 1};
}

}  // namespace dali_norm::gpu
