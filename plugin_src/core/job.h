// What an operator asks of the reduce and apply kernels: settings, and strided samples.
#pragma once

#include "core/percentiles.h"
#include "core/types.h"

namespace dali_norm {

constexpr int kMaxRank = 6;

// Everything that is indexed along a sample's axes. The spread is a stddev or a variance, and the
// weights may be a mask. Where statistics are the output, the stddevs go to the spread, if any.
enum Operand { kInput, kOutput, kWeights, kMean, kSpread, kScale, kShift, kOperands };

// One number per operand: addresses, or strides in bytes.
struct PerOperand {
  int64_t of[kOperands];

  DN_SHARED int64_t &operator[](int operand) { return of[operand]; }
  DN_SHARED int64_t operator[](int operand) const { return of[operand]; }
  bool operator==(const PerOperand &) const = default;

  DN_SHARED void advance(const PerOperand &stride, int64_t steps) {
    for (int operand = 0; operand < kOperands; ++operand) of[operand] += stride[operand] * steps;
  }
};

// A channel's mean, spread, scale and shift, read ahead of their use.
struct alignas(16) Parameters {
  float of[kOperands - kMean];
};

// Extrema, or two percentiles, stand in for the mean and the stddev as the minimum and the range.
enum class Statistic : uint8_t { kMoments, kExtrema, kPercentiles };

struct Settings {
  static constexpr int kMaxEmbedded = 256;

  Type type[kOperands] = {};
  bool normalizes = true;      // otherwise the statistics themselves are the output
  bool writes_spread = false;  // the stddevs are among them
  bool computes_mean = true, computes_spread = true;
  bool spread_is_variance = false;
  Statistic statistic = Statistic::kMoments;
  bool weighted = false;  // there are weights, or a mask
  bool nonzero = false;   // zeros are masked out
  bool pooled = false;    // over the batch
  double epsilon = 0, ddof = 0, min_stddev = 0;
  float low = -HUGE_VALF, high = HUGE_VALF;
  Percentiles percentiles;
  // Small constants travel with the launch instead of in a copy of their own. The address of an
  // embedded parameter is its byte offset in `constants`.
  bool embedded[kOperands] = {};
  float constants[kMaxEmbedded] = {};

  DN_SHARED bool reduces() const { return computes_mean || computes_spread; }

  // Whether the weights count as more than a mask.
  DN_SHARED bool weighs() const {
    return weighted && !normalizes && statistic == Statistic::kMoments;
  }

  // Float32 sums are right to a few parts in 10^7 of the group's own stddev. That is too little
  // where they are the result, or are divided by another stddev, which a large `ddof` may leave.
  DN_SHARED bool needs_double_sums() const {
    return reduces() && !(normalizes && computes_spread && ddof <= 1);
  }

  DN_SHARED bool clamps() const { return low > -HUGE_VALF || high < HUGE_VALF; }

  DN_SHARED bool has_parameter(Operand operand) const {
    return operand == kMean ? !computes_mean : operand == kSpread ? !computes_spread : normalizes;
  }

  // How much the element `x` counts.
  DN_SHARED double weight(double x, Address at) const {
    if (!weighted) return !nonzero || x != 0;
    double value = load(at, type[kWeights]);
    return weighs() ? value : value != 0;
  }

  DN_SHARED float parameter(Operand operand, Address at) const {
    if (embedded[operand]) return constants[uint32_t(at) / sizeof(float)];
    return static_cast<float>(load(at, type[operand]));
  }

  DN_SHARED double parameter(Operand operand, const PerOperand &at) const {
    return parameter(operand, at[operand]);
  }

  DN_SHARED double parameter(Operand operand, const Parameters &read) const {
    return read.of[operand - kMean];
  }
};

struct Axis {
  int64_t extent;
  PerOperand stride;

  // Whether no operand can tell this axis and `inner` from one longer axis.
  bool continues(const Axis &inner) const {
    PerOperand whole{};
    whole.advance(inner.stride, inner.extent);
    return stride == whole;
  }
  bool operator==(const Axis &) const = default;
};

// A crop is a start address, a mirror a negative output stride, a layout change an order of
// output strides, and broadcasting a stride of zero. A group is the elements that share an index
// along every kept (not reduced) axis; groups are numbered in row-major order.
struct Sample {
  PerOperand start;

  int rank;
  unsigned reduced_axes;
  Axis axes[kMaxRank];
  // Like samples at evenly spaced addresses are one `Sample`.
  int copies = 1;
  PerOperand copy_stride{};

  bool is_reduced(int axis) const { return reduced_axes >> axis & 1; }

  PerOperand start_of(int copy) const {
    PerOperand at = start;
    at.advance(copy_stride, copy);
    return at;
  }

  // Adds the next inner axis, joined to the previous one where it can be.
  void append(const Axis &axis, bool reduced) {
    if (axis.extent == 1) return;
    if (rank > 0 && is_reduced(rank - 1) == reduced && axes[rank - 1].continues(axis)) {
      axes[rank - 1] = {axes[rank - 1].extent * axis.extent, axis.stride};
    } else {
      reduced_axes |= unsigned{reduced} << rank;
      axes[rank++] = axis;
    }
  }
};

}  // namespace dali_norm
