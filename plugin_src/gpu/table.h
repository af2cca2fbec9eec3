// Hands a launch one descriptor per sample, and each block the descriptor that it works on.
#pragma once

#include <climits>
#include <span>
#include <vector>

#include "gpu/context.h"

namespace dali_norm::gpu {

// `Item` is plain data with the members `blocks` and `first_block`.
//
// The descriptors of a uniform batch form an arithmetic progression, word by word. Such a table
// travels with the launch as its first item and a step, which saves a copy of 2 to 5 us.
template <typename Item>
struct Table {
  static constexpr int kWords = sizeof(Item) / sizeof(uint64_t);

  const Item *items;  // null for a progression
  int count;
  unsigned blocks, blocks_per_item;
  uint64_t first[kWords], step[kWords];

#ifdef __CUDACC__
  // Called by the whole block. Copies the item that owns `block`, and returns the item's index.
  __device__ int fetch_owner(unsigned block, Item &item) const {
    return fetch(owner_of(block), item);
  }

  __device__ int fetch(int index, Item &item) const {
    // A warp reads launch parameters one address at a time, so all warps share the words.
    for (int word = threadIdx.x / 32 + threadIdx.x % 32 * (blockDim.x / 32); word < kWords;
         word += blockDim.x) {
      reinterpret_cast<uint64_t *>(&item)[word] =
          items ? reinterpret_cast<const uint64_t *>(items + index)[word]
                : first[word] + index * step[word];
    }
    __syncthreads();
    return index;
  }

 private:
  // The last item that starts at or before `block`, by a 32-way search in each warp.
  __device__ int owner_of(unsigned block) const {
    if (!items) return block / blocks_per_item;
    int low = 0;
    for (int range = count; range > 1;) {
      range = divide_up(range, 32);
      int probe = low + threadIdx.x % 32 * range;
      bool started = probe < count && items[probe].first_block <= block;
      low += (__popc(__ballot_sync(~0u, started)) - 1) * range;
    }
    return low;
  }
#endif
};

// Numbers the items' blocks, and uploads the items unless they form a progression.
template <typename Item>
Table<Item> make_table(std::vector<Item> &items, Context &context) {
  static_assert(std::has_unique_object_representations_v<Item> && alignof(Item) == 8);
  Table<Item> table{};
  int64_t blocks = 0;
  uint64_t differences = 0, previous[table.kWords] = {};
  for (size_t index = 0; index < items.size(); ++index) {
    items[index].first_block = blocks;
    blocks += items[index].blocks;
    uint64_t words[table.kWords];
    std::memcpy(words, &items[index], sizeof words);
    if (index == 0) std::memcpy(table.first, words, sizeof words);
    for (int word = 0; index == 1 && word < table.kWords; ++word) {
      table.step[word] = words[word] - table.first[word];
    }
    for (int word = 0; index >= 2 && word < table.kWords; ++word) {
      differences |= words[word] ^ (previous[word] + table.step[word]);
    }
    std::memcpy(previous, words, sizeof words);
    differences |= items[index].blocks ^ items[0].blocks;
  }
  if (blocks > INT_MAX) throw std::invalid_argument("The batch is too large for one GPU launch.");
  table.count = int(items.size());
  table.blocks = unsigned(blocks);
  table.blocks_per_item = unsigned(items[0].blocks);
  if (differences) table.items = context.upload(items.data(), items.size());
  return table;
}

}  // namespace dali_norm::gpu
