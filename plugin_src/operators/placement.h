// Puts a job's arguments where its kernels can read them.
#pragma once

#include <vector>

#include "gpu/context.h"
#include "operators/argument.h"

namespace dali_norm {

struct Binding {
  Operand operand;
  const Argument *argument;
};

// Fills in each bound operand's type, and adds its address to the samples' starts. `indices` says
// which sample of the batch each of `samples` is. With a GPU `context`, whatever is on the host
// goes up in a single copy.
void place_arguments(std::span<const Binding> bindings, std::span<const int> indices,
                     std::span<Sample> samples, Settings &settings, gpu::Context *context);

}  // namespace dali_norm
