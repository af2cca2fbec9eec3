// Arguments that are either a constant or one value per sample.
#pragma once

#include <array>
#include <optional>
#include <vector>

#include "dali/pipeline/operator/op_spec.h"
#include "operators/common/batch.h"

namespace dali_norm {

using Strides = std::array<int64_t, kMaxRank>;

// In bytes, for a dense array; 0 along axes of extent 1.
Strides strides_of(Shape shape, int element_size);

enum class Sign { kAny, kNotNegative };
float finite_argument(const dali::OpSpec &spec, const char *name, Sign sign);

// Each reads arguments that several schemas have. Whether there is a mask must be set first.
void read_nonzero(const dali::OpSpec &spec, Settings &settings);
void read_percentiles(const dali::OpSpec &spec, const char *name, Settings &settings);

// Refuses an `inputs` argument that does not name each optional input once, from `allowed`.
void check_input_names(const dali::OpSpec &spec, const std::vector<std::string> &allowed);

// A constant is the named argument `name`, flat, with `name_shape` if it has several axes.
// Per-sample values are the positional input that `inputs` calls `name`.
class Argument {
 public:
  Argument(const dali::OpSpec &spec, std::string name, std::optional<float> fallback = {});

  const std::string &name() const { return name_; }
  bool given() const { return per_sample() || constant_given_; }
  bool per_sample() const { return input_ > 0; }
  bool on_gpu() const { return on_gpu_; }
  std::span<const float> floats() const { return floats_; }

  // Takes this iteration's input. What follows refers to it.
  void bind(const dali::Workspace &workspace);
  Type type() const { return type_; }
  Shape shape(int sample) const { return per_sample() ? batch_.shape(sample) : Shape(shape_); }
  bool is_uniform() const { return !per_sample() || batch_.is_uniform(); }
  Address address(int sample) const;

  void require_cpu() const;
  void require_not_negative() const;  // of a constant
  // An element of a value on the CPU.
  double number(int sample, int index) const {
    return load(address(sample) + index * size_of(type_), type_);
  }

 private:
  void read_constant(const dali::OpSpec &spec);

  std::string name_;
  int input_ = 0;
  bool on_gpu_ = false, constant_given_ = false;
  Type type_ = Type::kF32;
  Batch batch_;
  std::vector<int64_t> shape_, integers_;
  std::vector<float> floats_;
};

// The strides of a sample's parameter along the axes of its `data`.
Strides parameter_strides(const Argument &parameter, int sample, Shape data,
                          const std::string &layout, int channel_axis);
// The strides of a sample's weights or mask along the axes of its `data`.
Strides weight_strides(const Argument &weights, int sample, Shape data, int channel_axis);

}  // namespace dali_norm
