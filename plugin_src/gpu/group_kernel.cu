// The general path: any strides, any types, weights. A team of threads takes each group.
#include "gpu/merge_lanes.cuh"
#include "gpu/work.h"

namespace dali_norm::gpu {
namespace {

template <typename In>
__global__ void __launch_bounds__(kGroupThreads, 2)
    group_kernel(const __grid_constant__ Table<GroupWork> table, Pass pass,
                 const __grid_constant__ Settings settings) {
  __shared__ GroupWork work, stacked_work;
  __shared__ Moments exchange[kGroupThreads];
  // The second pass runs backwards: what the first read last is still in L2.
  unsigned block = pass == Pass::kApply ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  int sample = table.fetch_owner(block, work);
  const GroupTiling &tiling = work.tiling;
  block -= unsigned(work.first_block);
  int slice = block % tiling.slices;
  int lane = threadIdx.x / tiling.lane_stride, member = threadIdx.x % tiling.lane_stride;
  if (tiling.lane_stride == 1) {
    lane = threadIdx.x & (tiling.lanes - 1), member = threadIdx.x >> (__ffs(tiling.lanes) - 1);
  }
  int64_t group = int64_t{block / tiling.slices} * tiling.groups + member;
  bool active = lane < tiling.lanes && member < tiling.groups && group < work.view.count;
  int64_t begin = slice * tiling.slice_size;
  Span span{begin + lane, lesser(begin + tiling.slice_size, work.view.size), tiling.lanes};

  Moments moments{};
  if (pass == Pass::kApply) {
    if (active) moments = work.scratch.total(group);
  } else if (settings.reduces()) {
    for (int next = 0; next < work.stacked; ++next) {
      if (next > 0) {
        __syncthreads();
        table.fetch(sample + next, stacked_work);
      }
      const Groups &view = next > 0 ? stacked_work.view : work.view;
      Span part = next > 0 ? Span{lane, view.size, tiling.lanes} : span;
      if (active)
        moments = merge(moments, reduce_span<In>(view, view.locate(group), part, settings),
                        settings.extrema);
    }
    moments =
        merge_lanes(moments, lane, tiling.lanes, tiling.lane_stride, settings.extrema, exchange);
  }
  if (!active) return;

  if (pass == Pass::kReduce) {
    if (lane == 0) work.scratch.partial(group, slice) = moments;
  } else if (settings.normalizes) {
    apply_span<In>(work.view, work.view.locate(group), span, moments, settings);
  } else if (lane == 0) {
    write_statistics(moments, settings.ddof, work.view.start[kOutput], work.view.start[kSpread],
                     group);
  }
}

}  // namespace

void launch(const Table<GroupWork> &table, Pass pass, const Settings &settings, Context &context) {
  visit_type(settings.type[kInput], [&](auto in) {
    group_kernel<decltype(in)>
        <<<table.blocks, kGroupThreads, 0, context.stream>>>(table, pass, settings);
  });
  check(cudaGetLastError());
}

}  // namespace dali_norm::gpu
