// Copies a window of a raw request's view into a dense tensor, reading little besides.
#pragma once

#include <span>
#include <vector>

#include "files/request.h"

namespace dali_norm::files {

// A part of a window, for one thread. Strides are in bytes.
struct Block {
  struct Axis {
    int64_t extent, from, to;
  };

  const Request *request;
  int64_t offset;
  Address output;
  int rank;
  Axis axes[Request::kAxes];  // in the order of the file, the slowest first
};

// What the output holds for a stored value. Only an integer type takes ids, and refuses any loss.
struct Conversion {
  Type type;
  std::vector<double> keys, ids;  // `keys` ascend
};

// Adds the blocks of the window's part within the view. Returns whether that is all of it.
bool add_blocks(const Request &request, std::span<const int64_t> start,
                std::span<const int64_t> shape, Address output, Type type,
                std::vector<Block> &blocks);

void copy_block(Block block, const Conversion &conversion);

}  // namespace dali_norm::files
