// A batch on its way to the kernels. Like samples are lowered once, and go as one `Sample`.
#pragma once

#include <vector>

#include "core/job.h"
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
  // Also fills in the types. With a GPU `context`, whatever is on the host goes up in one copy.
  void place(std::span<const Binding> bindings, Settings &settings, gpu::Context *context);

  // Once all operands are placed.
  std::span<const Sample> samples();

 private:
  struct Member {
    int index, form;
    PerOperand base;
  };

  std::vector<Sample> forms_, samples_;
  std::vector<Member> members_;
};

}  // namespace dali_norm
