// Sets of axes, as bit masks: bit i is sample axis i.
#pragma once

#include <optional>
#include <vector>

#include "dali/pipeline/operator/op_spec.h"
#include "operators/common/batch.h"

namespace dali_norm {

constexpr int kNoAxis = -1;

inline unsigned all_axes(int rank) { return (1u << rank) - 1; }

// Those of `names` that the layout has.
unsigned axes_named(std::string_view names, std::string_view layout);

// The layout's C axis, or the last axis where there is no layout. kNoAxis if the layout has no C.
int channel_axis(std::string_view layout, int rank);

// Whichever of `axes`, `axis_names` and `axis_mask` was given.
class AxesArgument {
 public:
  explicit AxesArgument(const dali::OpSpec &spec);
  std::optional<unsigned> resolve(const std::string &layout, int rank) const;

 private:
  std::string name_;
  std::vector<int64_t> indices_;
  std::string names_;
};

// Refuses a batch whose samples cannot share statistics: `shape` must match `first` where kept.
void check_poolable(Shape first, int first_sample, Shape shape, int sample, unsigned reduced);

}  // namespace dali_norm
