// The crop, mirror and change of layout that are fused into a normalization.
#pragma once

#include "operators/common/argument.h"

namespace dali_norm {

void read_whole_numbers(const Argument &argument, int sample, std::span<int64_t> numbers);
// The value of an argument that is true or false, such as `mirror`.
bool is_set(const Argument &flag, int sample);
// `wanted`, which must be a permutation of `layout`, or `layout` itself if that is empty.
std::string permuted_layout(const std::string &layout, const std::string &wanted);

class Region {
 public:
  explicit Region(const dali::OpSpec &spec);

  // Checks the arguments against this iteration's input, and works out each sample's crop.
  void bind(const dali::Workspace &workspace, const Batch &input, const std::string &layout);

  Shape start(int sample) const { return {&starts_[size_t(sample) * rank_], size_t(rank_)}; }
  Shape shape(int sample) const { return {&shapes_[size_t(sample) * rank_], size_t(rank_)}; }
  bool is_mirrored(int sample) const { return mirrored_[sample]; }
  bool is_constant() const {
    return !start_.per_sample() && !shape_.per_sample() && !mirror_.per_sample();
  }
  const std::string &output_layout() const { return resolved_layout_; }
  void write_output_shape(int sample, int64_t *output_shape) const;

  // Where the crop's elements go, per input axis. Returns the byte offset of its first element.
  int64_t output_strides(int sample, int element_size, Strides &strides) const;

 private:
  void crop(int sample, Shape whole);
  void permute(const std::string &layout);

  Argument start_, shape_, mirror_;
  std::string output_layout_, resolved_layout_;
  int rank_ = 0, mirror_axis_ = 0;
  std::array<int, kMaxRank> source_axis_{};
  std::vector<int64_t> starts_, shapes_;
  std::vector<bool> mirrored_;
};

}  // namespace dali_norm
