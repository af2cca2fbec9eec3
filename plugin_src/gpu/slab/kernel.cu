// The tuned path. A block holds one tile in shared memory. Where a cluster or a chain of blocks
// holds a whole slab, they exchange their moments and the input is read once.
#include "gpu/common/launch.cuh"
#include "gpu/kernels.h"
#include "gpu/slab/chain.cuh"
#include "gpu/slab/cluster.cuh"
#include "gpu/slab/masked_tile.cuh"
#include "gpu/slab/tile_apply.cuh"
#include "gpu/slab/tile_merge.cuh"
#include "gpu/slab/work.h"

namespace dali_norm::gpu {
namespace {

static_assert(sizeof(Scratch::Slot) + sizeof(WideAffine) + sizeof(Parameters) +
                      sizeof(ChannelTotals) ==
                  kSharedBytesPerChannel &&
              sizeof(DoubleSums) == kSharedBytesPerWarpSum);

// A block, and its dynamic shared memory: three arrays with an entry per channel, and two buffers.
// The whole block calls each method. `index` is a tile's, as `Tile` takes it.
template <typename TileType>
class Block {
  using In = typename TileType::Value;

 public:
  __device__ Block(const SlabWork &work, const SlabPlan &plan, int tile_offset,
                   const Settings &settings, bool staged)
      : work_(work),
        plan_(plan),
        settings_(settings),
        partials_(dynamic_shared_memory()),
        parameters_(
            reinterpret_cast<Parameters *>(partials_ + plan.channels * sizeof(Scratch::Slot))),
        affines_(reinterpret_cast<AffineIn<RealFor<In>> *>(parameters_ + plan.channels)),
        workspace_(affines_ + plan.channels),
        buffer_(partials_ + tile_offset),
        copier_(buffer_, staged) {}

  // The reduce pass.
  template <typename Reducer>
  __device__ void write_partials(unsigned index) {
    using Partial = typename Reducer::Partial;
    TileType tile = load(index, /*last_read=*/false);
    reduce<Reducer>(tile);
    if (int group = threadIdx.x; group < groups())
      work_.scratch.partial<Partial>(tile.slab * groups() + group, tile.slice) =
          partials<Partial>()[group];
  }

  // Each of the three drivers leaves a tile on its way and its coefficients set, for `apply`.

  template <typename Reducer>
  __device__ void hold_in_cluster(unsigned index) {
    using Partial = typename Reducer::Partial;
    TileType tile = load(index, /*last_read=*/true);
    reduce<Reducer>(tile);
    prefetch_ahead(tile, work_, plan_);
    Partial total{};
    if (work_.slices > 1) {
      Cluster::sync();
      total =
          merge<Reducer>([&](int slice) { return Cluster::in_block(slice, partials<Partial>()); });
      Cluster::signal_reads_done();
    } else if (threadIdx.x < groups()) {
      total = partials<Partial>()[threadIdx.x];
    }
    set_coefficients(total);
  }

  // Returns the index of the tile that the block ends up with.
  template <typename Reducer>
  __device__ unsigned hold_in_chain(unsigned slab) {
    using Partial = typename Reducer::Partial;
    Chain chain(work_, slab);
    unsigned index = Chain::kNone;
    for (unsigned next = chain.claim(); next != Chain::kNone; next = chain.finish(index)) {
      TileType tile = load(index = next, /*last_read=*/true);
      reduce<Reducer>(tile);
      if (int group = threadIdx.x; group < groups())
        chain.partials<Partial>(tile.slice)[group] = partials<Partial>()[group];
    }
    if (index == Chain::kNone) {
      load(index = chain.await_dropped(), /*last_read=*/true);
    } else {
      prefetch_ahead(TileType(work_, index, buffer_), work_, plan_);
    }
    chain.await_partials();
    set_coefficients(merge<Reducer>([&](int slice) { return chain.partials<Partial>(slice); }));
    return index;
  }

  __device__ void read_totals(unsigned index) {
    TileType tile = load(index, /*last_read=*/true);
    visit_reducer(settings_.statistic, [&]<typename Reducer>(Reducer) {
      typename Reducer::Partial total{};
      if (settings_.reduces() && threadIdx.x < groups())
        total = work_.scratch.total<decltype(total)>(tile.slab * groups() + threadIdx.x);
      __syncthreads();  // for the parameters
      set_coefficients(total);
    });
  }

  // The tile is worked out anew: values that lived across a driver would spill.
  __device__ void apply(unsigned index) {
    TileType tile(work_, index, buffer_);
    copier_.sync();
    copier_.await_all();
    visit_type(settings_.type[kOutput], [&]<typename Out>(Out) {
      apply_tile<Out>(tile, work_.view, affines_, parameters_, settings_);
    });
  }

 private:
  __device__ int groups() const { return work_.view.groups_per_slab(); }

  template <typename Partial>
  __device__ Partial *partials() const {
    return reinterpret_cast<Partial *>(partials_);
  }

  __device__ TileType load(unsigned index, bool last_read) {
    TileType tile(work_, index, buffer_);
    start_load(tile, work_.view, copier_, last_read);
    read_parameters(tile.slab);
    return tile;
  }

  __device__ void read_parameters(int64_t slab) {
    constexpr int kCount = kOperands - kMean;
    const Slabs &slabs = work_.view;
    auto operand = Operand(kMean + threadIdx.x % kCount);
    if (!settings_.has_parameter(operand)) return;
    Address first = slabs.start[operand] + slab * slabs.slab_stride[operand];
#pragma unroll 1
    for (int channel = threadIdx.x / kCount; channel < slabs.channels;
         channel += blockDim.x / kCount) {
      parameters_[channel].of[operand - kMean] =
          settings_.parameter(operand, first + channel * slabs.channel_stride[operand]);
    }
  }

  // Leaves the tile's partial for group g in `partials()[g]`, written by thread g.
  template <typename Reducer>
  __device__ void reduce(const TileType &tile) {
    auto *own = partials<typename Reducer::Partial>();
    int channel = threadIdx.x;
    prepare_reduce(tile, workspace_);
    copier_.sync();
    auto partial = reduce_tile(Reducer{}, tile, copier_, {settings_.nonzero, plan_.sums_in_double},
                               workspace_);
    if (channel < tile.channels)
      own[channel] = partial_of(partial, settings_, parameters_[channel]);
    if (!work_.view.pools_channels) return;
    __syncthreads();
    for (int other = 1; channel == 0 && other < tile.channels; ++other)
      own[0] = dali_norm::merge(own[0], own[other]);
  }

  template <typename Reducer, typename Part>
  __device__ auto merge(const Part &part) const {
    return merge_tiles(Reducer{}, int(work_.slices), SmallDivisor(groups()), settings_, workspace_,
                       part);
  }

  // Thread g brings the total of group g.
  template <typename Partial>
  __device__ void set_coefficients(Partial total) {
    if (work_.view.pools_channels) {
      __shared__ alignas(Partial) char first[sizeof(Partial)];
      if (threadIdx.x == 0) *reinterpret_cast<Partial *>(first) = total;
      __syncthreads();
      total = *reinterpret_cast<Partial *>(first);
    }
    if (int channel = threadIdx.x; channel < work_.view.channels) {
      const Parameters &own = parameters_[channel];
      affines_[channel] = affine_in<RealFor<In>>(standardizer_of(total, settings_, own),
                                                 settings_.parameter(kScale, own),
                                                 settings_.parameter(kShift, own));
    }
  }

  const SlabWork &work_;
  const SlabPlan &plan_;
  const Settings &settings_;
  char *partials_;
  Parameters *parameters_;
  AffineIn<RealFor<In>> *affines_;
  void *workspace_;
  char *buffer_;
  Copier copier_;
};

template <typename TileType>
__global__ void __launch_bounds__(kMaxSlabThreads, 2)
    reduce_slabs(const __grid_constant__ Table<SlabWork> table,
                 const __grid_constant__ SlabPlan plan, int tile_offset,
                 const __grid_constant__ Settings settings) {
  __shared__ SlabWork work;
  Block<TileType> block(work, plan, tile_offset, settings, /*staged=*/false);
  table.fetch_owner(blockIdx.x, work);
  visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
    block.template write_partials<Reducer>(blockIdx.x - unsigned(work.first_block));
  });
}

template <typename TileType>
__global__ void __launch_bounds__(kMaxSlabThreads, 2)
    apply_slabs(const __grid_constant__ Table<SlabWork> table, SlabDriver driver,
                const __grid_constant__ SlabPlan plan, int tile_offset,
                const __grid_constant__ Settings settings) {
  __shared__ SlabWork work;
  // Staging pays where summing takes about as long as loading. For bytes it cost 3 us in 47.
  Block<TileType> block(work, plan, tile_offset, settings,
                        sizeof(typename TileType::Value) > 1 && driver != SlabDriver::kTotals);
  // A second pass runs backwards: what the first read last is still in L2.
  unsigned index =
      driver == SlabDriver::kTotals && settings.reduces() ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  table.fetch_owner(index, work);
  index -= unsigned(work.first_block);
  if (driver == SlabDriver::kTotals) {
    block.read_totals(index);
  } else {
    visit_reducer(settings.statistic, [&]<typename Reducer>(Reducer) {
      if (driver == SlabDriver::kCluster) return block.template hold_in_cluster<Reducer>(index);
      index = block.template hold_in_chain<Reducer>(index / unsigned(work.slices));
    });
  }
  block.apply(index);
  if (driver == SlabDriver::kCluster && work.slices > 1) Cluster::await_reads_done();
}

template <typename Visitor>
void visit_tile(const Settings &settings, const Visitor &visitor) {
  if (settings.weighted) return visitor(std::type_identity<MaskedTile>{});
  visit_type(settings.type[kInput],
             [&]<typename In>(In) { visitor(std::type_identity<Tile<In>>{}); });
}

Grid grid_of(const Table<SlabWork> &table, const SlabPlan &plan) {
  return {table.blocks, plan.threads, plan.shared_bytes(), greater(plan.cluster, 1)};
}

}  // namespace

void launch_reduce(const Table<SlabWork> &table, const SlabPlan &plan, const Settings &settings,
                   Context &context) {
  visit_tile(settings, [&]<typename TileType>(std::type_identity<TileType>) {
    launch(reduce_slabs<TileType>, grid_of(table, plan), context, table, plan, plan.tile_offset(),
           settings);
  });
}

void launch_apply(const Table<SlabWork> &table, SlabDriver driver, const SlabPlan &plan,
                  const Settings &settings, Context &context) {
  visit_tile(settings, [&]<typename TileType>(std::type_identity<TileType>) {
    launch(apply_slabs<TileType>, grid_of(table, plan), context, table, driver, plan,
           plan.tile_offset(), settings);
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
  check(cudaFuncGetAttributes(&built, apply_slabs<Tile<uint8_t>>));
  bool clusters = built.ptxVersion >= 90 && attribute(cudaDevAttrClusterLaunch);
  return {attribute(cudaDevAttrMultiProcessorCount),
          attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor), attribute(cudaDevAttrL2CacheSize),
          clusters ? 8 : 1, attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio) <= 4};
}

}  // namespace dali_norm::gpu
