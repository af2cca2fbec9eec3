// What the operators of the loader's input step share.
#pragma once

#include "dali/pipeline/operator/checkpointing/stateless_operator.h"
#include "files/request.h"
#include "operators/common/resources.h"

namespace dali_norm {

inline const files::Request &request_of(const Batch &requests, int sample) {
  if (requests.type() != DALI_INT64 ||
      volume(requests.shape(sample)) * sizeof(int64_t) != sizeof(files::Request))
    refuse("Expected the loader's request for each sample.");
  return *pointer_to<const files::Request>(requests.address(sample));
}

}  // namespace dali_norm
