// Hands a launch one descriptor per sample, and each block the descriptor that it works on.
#pragma once

#include <climits>
#include <span>
#include <vector>

#include "gpu/context.h"

namespace dali_norm::gpu {

// `Item` is plain data with no padding, that starts with the 64-bit members `blocks` and
// `first_block`.
//
// Most words of a batch's descriptors form arithmetic progressions, and in a uniform batch all do.
// Those travel with the launch as a first value and a step. Only the others are uploaded, in a copy
// of 2 us or more.
template <typename Item>
struct Table {
  static constexpr int kWords = sizeof(Item) / sizeof(uint64_t);
  static constexpr int kFirstBlockWord = 1;

  const uint64_t *uploaded;  // a row for each item
  int count, columns;
  unsigned blocks;
  uint64_t first[kWords], step[kWords];
  int8_t column[kWords];  // of `uploaded`, or -1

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
          column[word] < 0 ? first[word] + index * step[word] : listed(index, word);
    }
    __syncthreads();
    return index;
  }

 private:
  __device__ uint64_t listed(int index, int word) const {
    return uploaded[int64_t{index} * columns + column[word]];
  }

  // The last item that starts at or before `block`, by a 32-way search in each warp.
  __device__ int owner_of(unsigned block) const {
    if (count == 1) return 0;
    if (column[kFirstBlockWord] < 0)
      return lesser<int>(block / unsigned(step[kFirstBlockWord]), count - 1);
    int low = 0;
    for (int range = count; range > 1;) {
      range = divide_up(range, 32);
      int probe = low + threadIdx.x % 32 * range;
      bool started = probe < count && listed(probe, kFirstBlockWord) <= block;
      low += (__popc(__ballot_sync(~0u, started)) - 1) * range;
    }
    return low;
  }
#endif
};

// Numbers the items' blocks, and uploads what forms no progression. The first item has blocks.
template <typename Item>
Table<Item> make_table(std::vector<Item> &items, Context &context) {
  constexpr int kWords = Table<Item>::kWords;
  static_assert(std::is_trivially_copyable_v<Item> && alignof(Item) == 8 && kWords < 128);
  auto word_of = [&](size_t index, int word) {
    uint64_t value;
    std::memcpy(&value, reinterpret_cast<const char *>(&items[index]) + word * sizeof value,
                sizeof value);
    return value;
  };
  int64_t blocks = 0;
  for (Item &item : items) item.first_block = blocks, blocks += item.blocks;
  if (blocks > INT_MAX) throw std::invalid_argument("The batch is too large for one GPU launch.");

  Table<Item> table{.count = int(items.size()), .blocks = unsigned(blocks)};
  uint64_t differences[kWords] = {};
  for (int word = 0; word < kWords; ++word) {
    table.first[word] = word_of(0, word);
    table.step[word] = word_of(items.size() > 1, word) - table.first[word];
  }
  for (size_t index = 2; index < items.size(); ++index) {
    for (int word = 0; word < kWords; ++word)
      differences[word] |= word_of(index, word) - word_of(index - 1, word) - table.step[word];
  }
  int listed[kWords];
  for (int word = 0; word < kWords; ++word) {
    table.column[word] = int8_t(differences[word] ? table.columns : -1);
    if (differences[word]) listed[table.columns++] = word;
  }
  if (table.columns == 0) return table;

  size_t bytes = items.size() * table.columns * sizeof(uint64_t);
  auto *staged = static_cast<uint64_t *>(context.pinned_memory(bytes)), *next = staged;
  for (size_t index = 0; index < items.size(); ++index) {
    for (int word : std::span(listed, table.columns)) *next++ = word_of(index, word);
  }
  table.uploaded = static_cast<const uint64_t *>(context.upload_pinned(staged, bytes));
  return table;
}

}  // namespace dali_norm::gpu
