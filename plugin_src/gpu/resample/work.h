// What the resampling kernels are given for each sample.
#pragma once

#include <vector>

#include "gpu/common/table.h"
#include "gpu/resample/plan.h"

namespace dali_norm::gpu {

struct ResampleWork {
  int64_t blocks, first_block;
  ResampleSample sample;
  Tiling tiling;
  // Holds the channels' coefficients, then the footprints and the weights, with the rows' first.
  Address scratch;
  int row_taps, column_taps;  // `most_taps`

  static constexpr int kCoefficientBytes = 4 * sizeof(Affine);

  DN_SHARED Affine *coefficients() const { return pointer_to<Affine>(scratch); }
  DN_SHARED int64_t positions() const { return sample.rows.length + sample.columns.length; }

  template <typename Weight>
  DN_SHARED Taps<Weight> taps_of_rows() const {
    Address footprints = scratch + kCoefficientBytes;
    return {pointer_to<Footprint>(footprints),
            pointer_to<Weight>(footprints + positions() * sizeof(Footprint)), row_taps};
  }
  template <typename Weight>
  DN_SHARED Taps<Weight> taps_of_columns() const {
    Taps<Weight> rows = taps_of_rows<Weight>();
    return {rows.footprints + sample.rows.length, rows.weights_at(sample.rows.length), column_taps};
  }

  int64_t scratch_bytes(int weight_bytes) const {
    int64_t weights =
        int64_t{row_taps} * sample.rows.length + int64_t{column_taps} * sample.columns.length;
    return round_up<int64_t>(
        kCoefficientBytes + positions() * sizeof(Footprint) + weights * weight_bytes,
        sizeof(Affine));
  }
};

// Each is for samples of its kind of `tiling`, once their taps are written.
void launch_bytes(const Table<ResampleWork> &table, const ResampleSettings &settings, int channels,
                  int threads, int shared_bytes, cudaStream_t stream);
void launch_any_type(const Table<ResampleWork> &table, const ResampleSettings &settings,
                     int shared_bytes, cudaStream_t stream);
void launch_strips(const Table<ResampleWork> &table, const ResampleSettings &settings, int taps,
                   cudaStream_t stream);
void launch_shrink(const Table<ResampleWork> &table, int channels, int shared_bytes,
                   cudaStream_t stream);

}  // namespace dali_norm::gpu
