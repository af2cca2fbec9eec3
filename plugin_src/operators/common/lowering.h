// A batch on its way to the kernels. Like samples are lowered once, and go as one `Sample`.
#pragma once

#include <vector>

#include "core/job.h"
#include "dali/core/mm/memory.h"
#include "gpu/context.h"
#include "operators/common/argument.h"

namespace dali_norm {

struct Binding {
  Operand operand;
  const Argument *argument;
};

class Lowering {
 public:
  void clear() { forms_.clear(), members_.clear(); }
  bool empty() const { return members_.empty(); }

  int last_index() const { return members_.back().index; }

  // Adds the batch's sample `index`, for the caller to fill in. Its starts are offsets.
  Sample &add(int index);
  // Adds one that lowers as the last did.
  void repeat(int index);

  // Each of these gives operands their addresses.
  void place(Operand operand, const Batch &batch);
  // Also fills in the types. With a GPU `context`, the samples' own values go up in one copy.
  void place(std::span<const Binding> bindings, Settings &settings, gpu::Context *context);

  // Once all operands are placed.
  std::span<const Sample> samples();

 private:
  struct Member {
    int index, form;
    PerOperand base;
  };

  Address on_gpu(Operand operand, std::span<const float> constant, gpu::Context &context);

  std::vector<Sample> forms_, samples_;
  std::vector<Member> members_;
  std::array<dali::mm::uptr<float>, kOperands> gpu_constants_;
};

}  // namespace dali_norm
