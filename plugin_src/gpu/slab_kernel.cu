// The tuned path. A block holds one tile in shared memory. Where a cluster or a chain of blocks
// holds a whole slab, they exchange their moments and the input is read once.
#include "gpu/chain.cuh"
#include "gpu/cluster.cuh"
#include "gpu/kernels.h"
#include "gpu/tile_apply.cuh"
#include "gpu/tile_merge.cuh"
#include "gpu/work.h"

namespace dali_norm::gpu {
namespace {

static_assert(sizeof(Moments) + sizeof(Affine) + sizeof(Parameters) + sizeof(ChannelTotals) ==
                  kSharedBytesPerChannel &&
              sizeof(FloatSums) == kSharedBytesPerWarpSum);

// A block's dynamic shared memory: three arrays with an entry per channel, and two buffers.
struct Shared {
  Moments *moments;
  Affine *affines;
  Parameters *parameters;
  void *workspace;
  char *tile;

  __device__ Shared(int channels, int tile_offset) {
    extern __shared__ __align__(128) char bytes[];
    moments = reinterpret_cast<Moments *>(bytes);
    affines = reinterpret_cast<Affine *>(moments + channels);
    parameters = reinterpret_cast<Parameters *>(affines + channels);
    workspace = parameters + channels;
    tile = bytes + tile_offset;
  }
};

__device__ void read_parameters(const Slabs &slabs, int64_t slab, const Settings &settings,
                                Parameters *parameters) {
  constexpr int kCount = kOperands - kMean;
  auto operand = Operand(kMean + threadIdx.x % kCount);
  if (!settings.has_parameter(operand)) return;
  Address first = slabs.start[operand] + slab * slabs.slab_stride[operand];
#pragma unroll 1
  for (int channel = threadIdx.x / kCount; channel < slabs.channels;
       channel += blockDim.x / kCount) {
    parameters[channel].of[operand - kMean] =
        settings.parameter(operand, first + channel * slabs.channel_stride[operand]);
  }
}

// Leaves the tile's moments for group g in `shared.moments[g]`, written by thread g.
template <typename In>
__device__ void reduce_groups(const Tile<In> &tile, Copier &copier, const Slabs &slabs,
                              const Settings &settings, const Shared &shared) {
  int channel = threadIdx.x;
  prepare_reduce(tile, shared.workspace);
  copier.sync();
  Moments moments = reduce_tile(tile, copier, settings, shared.workspace);
  if (channel < tile.channels)
    shared.moments[channel] = partial_of(moments, settings, shared.parameters[channel]);
  if (!slabs.pools_channels) return;
  __syncthreads();
  for (int other = 1; channel == 0 && other < tile.channels; ++other) {
    shared.moments[0] = merge(shared.moments[0], shared.moments[other], settings.extrema);
  }
}

// Returns the slab's moments for group g to thread g.
__device__ Moments slab_moments(const SlabWork &work, int64_t slab, Pass pass,
                                const Settings &settings, const Shared &shared) {
  int groups = work.view.groups_per_slab(), group = lesser<int>(threadIdx.x, groups - 1);
  if (pass == Pass::kApply)
    return settings.reduces() ? work.scratch.total(slab * groups + group) : Moments{};
  if (work.slices == 1) return threadIdx.x < groups ? shared.moments[group] : Moments{};
  Chain chain(work, slab);
  pass == Pass::kFused ? Cluster::sync() : chain.await_partials();
  Moments moments = merge_tiles(
      int(work.slices), SmallDivisor(groups), settings, shared.workspace, [&](int slice) {
        return pass == Pass::kFused ? Cluster::in_block(slice, shared.moments)
                                    : chain.partials(slice);
      });
  if (pass == Pass::kFused) Cluster::signal_reads_done();
  return moments;
}

// Gives thread 0's moments to all.
__device__ Moments broadcast(const Moments &own) {
  __shared__ Moments first;
  if (threadIdx.x == 0) first = own;
  __syncthreads();
  return first;
}

template <typename In, typename Out>
__global__ void __launch_bounds__(kMaxSlabThreads, 2)
    slab_kernel(const __grid_constant__ Table<SlabWork> table, Pass pass, SlabPlan plan,
                int tile_offset, const __grid_constant__ Settings settings) {
  __shared__ SlabWork work;
  Shared shared(plan.channels, tile_offset);
  // Staging pays where summing takes about as long as loading. For bytes it cost 3 us in 47.
  Copier copier(shared.tile, sizeof(In) > 1 && (pass == Pass::kFused || pass == Pass::kChained));
  // A second pass runs backwards: what the first read last is still in L2.
  unsigned block =
      pass == Pass::kApply && settings.reduces() ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  table.fetch_owner(block, work);
  const Slabs &slabs = work.view;
  unsigned index = block - unsigned(work.first_block);
  bool reduces = pass != Pass::kApply;
  if (pass == Pass::kChained) {
    Chain chain(work, index / unsigned(work.slices));
    index = chain.claim();
    reduces = index != Chain::kNone;
    if (!reduces) index = chain.await_dropped();
  }

  // The tile is worked out anew after this loop: values that lived across it would spill.
  while (true) {
    Tile<In> tile(work, index, shared.tile);
    start_load(tile, slabs, copier, pass != Pass::kReduce);
    read_parameters(slabs, tile.slab, settings, shared.parameters);
    if (!reduces) break;
    reduce_groups(tile, copier, slabs, settings, shared);
    if (pass == Pass::kFused) break;
    Chain chain(work, tile.slab);
    if (int groups = slabs.groups_per_slab(), group = threadIdx.x; group < groups) {
      (pass == Pass::kChained ? chain.partials(tile.slice)[group]
                              : work.scratch.partial(tile.slab * groups + group, tile.slice)) =
          shared.moments[group];
    }
    if (pass == Pass::kReduce) return;
    unsigned next = chain.finish(index);
    if (next == Chain::kNone) break;
    index = next;
  }

  Tile<In> tile(work, index, shared.tile);
  if (reduces) prefetch_ahead(tile, work, plan);
  Moments moments = slab_moments(work, tile.slab, pass, settings, shared);
  if (slabs.pools_channels) moments = broadcast(moments);
  if (!reduces) __syncthreads();  // for the parameters
  if (int channel = threadIdx.x; channel < tile.channels)
    shared.affines[channel] = affine_of(moments, settings, shared.parameters[channel]);
  copier.sync();
  copier.await_all();
  apply_tile<In, Out>(tile, slabs, shared.affines, shared.parameters, settings);
  if (pass == Pass::kFused && work.slices > 1) Cluster::await_reads_done();
}

}  // namespace

void launch(const Table<SlabWork> &table, Pass pass, const SlabPlan &plan, const Settings &settings,
            Context &context) {
  cudaLaunchAttribute cluster{cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {unsigned(plan.cluster), 1, 1};
  cudaLaunchConfig_t config{
      table.blocks, unsigned(plan.threads), size_t(plan.shared_bytes()), context.stream,
      &cluster,     plan.cluster > 1};
  visit_tuned_types(settings, [&](auto in, auto out) {
    auto kernel = slab_kernel<decltype(in), decltype(out)>;
    if (plan.shared_bytes() > (40 << 10)) {
      // Always the same value, since other threads may be launching this kernel too.
      int most = context.limits.shared_bytes - kReservedSharedBytes;
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
    }
    check(cudaLaunchKernelEx(&config, kernel, table, pass, plan, plan.tile_offset(), settings));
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
