#pragma once

namespace dali_norm::gpu {

constexpr int kChunk = 8;  // values that a thread loads together
constexpr unsigned kWholeChunk = (1u << kChunk) - 1;

}  // namespace dali_norm::gpu
