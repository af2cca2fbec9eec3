// Exact percentiles by radix selection, on boxes. A block that holds whole groups does every round
// by itself. Otherwise blocks add their counts up in global memory, and a round is two launches.
#include "gpu/box/walk.cuh"
#include "gpu/families.h"
#include "gpu/select/plan.h"

namespace dali_norm::gpu {
namespace {

constexpr int kSettleThreads = 256, kSelectBlocks = 3;

// The groups of a block, in shared memory, or of a batch, in global memory.
template <typename Count>
struct State {
  Selection *selections;
  Target *targets;
  Count *counts;

  __device__ State of_group(int64_t group, const SelectPlan &plan) const {
    return {selections + group, targets + group * plan.targets,
            counts + group * plan.bins_per_group()};
  }
};
using BlockState = State<uint32_t>;
using BatchState = State<unsigned long long>;

__device__ BlockState block_state(const SelectPlan &plan) {
  auto *selections = reinterpret_cast<Selection *>(dynamic_shared_memory());
  auto *targets = reinterpret_cast<Target *>(selections + plan.most_groups);
  return {selections, targets,
          reinterpret_cast<uint32_t *>(targets + plan.most_groups * plan.targets)};
}

// The digit that a round settles. The last may overlap the one before it.
struct Digit {
  int shift;
  uint32_t settled;  // the bits of earlier rounds

  __device__ Digit(const SelectPlan &plan, int round)
      : shift(greater(plan.key_bits - (round + 1) * plan.digit_bits, 0)),
        settled(round == 0 ? 0 : ~0u << (plan.key_bits - round * plan.digit_bits)) {}
};

// Turns the input's bits into keys. Returns whether any that is selected is a NaN.
__device__ bool make_keys(Words &words, Type type, unsigned selected, bool seeks_nan) {
  return visit_type(type, [&]<typename In>(In) {
    auto value = [&](int slot, int turn) { return bits_as<In>(BitsOf<In>(words.of[slot][turn])); };
    unsigned nans = 0;
    if (!std::is_integral_v<In> && seeks_nan)
      nans = mask_of([&](int slot, int turn) { return isnan(widen<float>(value(slot, turn))); });
    if constexpr (!std::is_unsigned_v<In>)
      for_each_value([&](int slot, int turn) { words.of[slot][turn] = key_of(value(slot, turn)); });
    return (nans & selected) != 0;
  });
}

// Counts a thread's share of the block's boxes. The whole block calls it.
__device__ void count_boxes(const Walk &walk, const BlockState &state, const SelectPlan &plan,
                            int round) {
  BlockState group = state.of_group(walk.team, plan);
  Digit digit(plan, round);
  uint32_t last_bin = plan.bins() - 1;
  unsigned counting = round == 0;
  for (int index = 0; round > 0 && index < plan.targets; ++index)
    counting |= unsigned{group.targets[index].histogram == index} << index;
  bool has_nan = false;
#pragma unroll 1
  for (int box = 0; box < walk.boxes; ++box) {
    Words keys;
    unsigned selected = walk.read<Read::kEarly>(box, keys);
    has_nan |= make_keys(keys, walk.settings.type[kInput], selected, round == 0);
    if (round == 0 && selected == kWholeChunk) {
      for_each_value([&](int slot, int turn) {
        atomicAdd(group.counts + (keys.of[slot][turn] >> digit.shift), 1u);
      });
      continue;
    }
#pragma unroll 1
    for (unsigned left = counting; left; left &= left - 1) {
      int index = __ffs(left) - 1;
      uint32_t prefix = round == 0 ? 0 : group.targets[index].prefix,
               *bins = group.counts + (index << plan.digit_bits);
      // Few keys begin alike, so one test often spares a chunk its branches.
      uint32_t least = ~0u;
      for_each_value([&](int slot, int turn) { least = min(least, keys.of[slot][turn] - prefix); });
      if (least & digit.settled) continue;
      for_each_value([&](int slot, int turn) {
        uint32_t key = keys.of[slot][turn];
        if (has(selected, slot, turn) && (key & digit.settled) == prefix)
          atomicAdd(bins + (key >> digit.shift & last_bin), 1u);
      });
    }
  }
  if (has_nan) atomicOr(&group.selections->has_nan, 1);
  __syncthreads();
}

// Settles a digit of every target of `groups` groups. The whole block calls it, and `lanes` threads
// of one warp search each histogram.
template <typename Count>
__device__ __noinline__ void settle(const State<Count> &state, int groups, const SelectPlan &plan,
                                    const Percentiles &percentiles, int round) {
  int lanes = clamp(plan.bins() / 8, 2, 32), lane = threadIdx.x % lanes;
  unsigned team = ~0u >> (32 - lanes) << (threadIdx.x % 32 - lane);
  for (int first = 0; first < groups * plan.targets; first += blockDim.x / lanes) {
    int item = first + threadIdx.x / lanes, index = item % plan.targets, digit = 0;
    bool exists = item < groups * plan.targets;
    State<Count> group = state.of_group(exists ? item / plan.targets : 0, plan);
    Target target = round == 0 || !exists ? Target{} : group.targets[index];
    // Each step keeps one lane's share of the bins that are left.
    for (int left = plan.bins(), share; left > 1; left = share) {
      share = greater(left / lanes, 1);
      const Count *bins =
          group.counts + (target.histogram << plan.digit_bits) + digit + lane * share;
      int64_t own = 0;
#pragma unroll 16
      for (int bin = 0; bin < (lane < left ? share : 0); ++bin)
        own += bins[(bin + lane) & (share - 1)];  // over all banks
      int64_t end = own;
      for (int distance = 1; distance < lanes; distance *= 2) {
        int64_t before = __shfl_up_sync(~0u, end, distance, lanes);
        if (lane >= distance) end += before;
      }
      if (round == 0 && left == plan.bins()) {
        int64_t size = __shfl_sync(~0u, end, lanes - 1, lanes);
        if (exists && index == 0 && lane == 0) group.selections->size = size;
        Ranks ranks = ranks_of(percentiles, percentiles.interpolates ? index / 2 : index,
                               greater<int64_t>(size, 1));
        target.rank = percentiles.interpolates && index % 2 ? ranks.upper : ranks.lower;
      }
      int owner =
          lesser(__popc(__ballot_sync(~0u, end <= target.rank) & team), lesser(lanes, left) - 1);
      target.rank -= __shfl_sync(~0u, end - own, owner, lanes), digit += owner * share;
    }
    __syncwarp();  // all lanes have read the target
    if (exists && lane == 0)
      group.targets[index] = {target.rank,
                              target.prefix | uint32_t(digit) << Digit(plan, round).shift, 0};
  }
  __syncthreads();
  for (int item = threadIdx.x; item < groups * plan.targets; item += blockDim.x) {
    Target *targets = state.targets + item / plan.targets * plan.targets;
    int first = 0;
    while (targets[first].prefix != state.targets[item].prefix) ++first;
    state.targets[item].histogram = first;
  }
  for (int bin = threadIdx.x; bin < groups * plan.bins_per_group(); bin += blockDim.x)
    state.counts[bin] = 0;
  __syncthreads();
}

template <typename Count>
__device__ __noinline__ double percentile_of(const State<Count> &group, int which,
                                             const Settings &settings) {
  const Percentiles &percentiles = settings.percentiles;
  if (group.selections->size == 0 || group.selections->has_nan) return NAN;
  auto value = [&](int index) {
    return visit_type(settings.type[kInput], [&]<typename In>(In) {
      return widen<double>(value_of<In>(group.targets[index].prefix));
    });
  };
  int lower = percentiles.interpolates ? 2 * which : which;
  return percentile_from(percentiles, ranks_of(percentiles, which, group.selections->size),
                         value(lower), value(lower + percentiles.interpolates));
}

// Where a sample's results go: its totals for the apply pass, or else its first output.
struct Results {
  Scratch scratch;
  Address output;

  template <typename Count>
  __device__ void write(int64_t number, const State<Count> &group, const Settings &settings) const {
    if (settings.normalizes) {
      scratch.total<Extrema>(number) = {percentile_of(group, 0, settings),
                                        percentile_of(group, 1, settings)};
      return;
    }
    for (int which = 0; which < settings.percentiles.count; ++which)
      pointer_to<float>(output + settings.percentiles.output_offset[which])[number] =
          float(percentile_of(group, which, settings));
  }
};

// A barrier must follow.
__device__ void clear(const BlockState &state, int groups, const SelectPlan &plan) {
  for (int bin = threadIdx.x; bin < groups * plan.bins_per_group(); bin += kBoxThreads)
    state.counts[bin] = 0;
  if (threadIdx.x < groups) state.selections[threadIdx.x] = {};
}

__global__ void __launch_bounds__(kBoxThreads, kSelectBlocks)
    select_in_block(const __grid_constant__ Table<BoxWork> table, SelectPlan plan,
                    const __grid_constant__ Settings settings) {
  Walk walk(Full{}, table, settings);
  int groups = walk.view().teams;
  BlockState state = block_state(plan);
  clear(state, groups, plan);
  __syncthreads();
  for (int round = 0; round < plan.rounds(); ++round) {
    count_boxes(walk, state, plan, round);
    settle(state, groups, plan, settings.percentiles, round);
  }
  if (threadIdx.x >= groups) return;
  if (Group own = walk.group(0, threadIdx.x); own.exists)
    Results{walk.work().scratch, walk.view().start[kOutput]}.write(
        own.number, state.of_group(threadIdx.x, plan), settings);
}

__global__ void __launch_bounds__(kBoxThreads, kSelectBlocks)
    count_digits(const __grid_constant__ Table<BoxWork> table, SelectPlan plan, BatchState batch,
                 int round, const __grid_constant__ Settings settings) {
  // The rounds take turns in direction, so that each starts on what is in L2.
  Walk walk(Full{}, table, settings,
            (plan.rounds() - round) % 2 ? Direction::kForwards : Direction::kBackwards);
  int groups = walk.view().teams;
  BlockState state = block_state(plan);
  clear(state, groups, plan);
  __shared__ int64_t numbers[kBoxThreads];  // in `batch`, or -1
  if (threadIdx.x < groups) {
    Group own = walk.group(0, threadIdx.x);
    numbers[threadIdx.x] = own.exists ? walk.work().first_group + own.number : -1;
  }
  __syncthreads();
  for (int item = threadIdx.x; round > 0 && item < groups * plan.targets; item += kBoxThreads) {
    int64_t number = numbers[item / plan.targets];
    state.targets[item] =
        number < 0 ? Target{} : batch.of_group(number, plan).targets[item % plan.targets];
  }
  __syncthreads();
  count_boxes(walk, state, plan, round);
  for (int bin = threadIdx.x; bin < groups * plan.bins_per_group(); bin += kBoxThreads) {
    if (state.counts[bin] == 0) continue;
    BatchState group = batch.of_group(numbers[bin / plan.bins_per_group()], plan);
    atomicAdd(group.counts + bin % plan.bins_per_group(),
              static_cast<unsigned long long>(state.counts[bin]));
  }
  if (threadIdx.x < groups && state.selections[threadIdx.x].has_nan)
    atomicOr(&batch.selections[numbers[threadIdx.x]].has_nan, 1);
}

__global__ void __launch_bounds__(kSettleThreads)
    settle_digits(BatchState batch, int64_t groups, int groups_per_block, SelectPlan plan,
                  int round, const __grid_constant__ Settings settings) {
  int64_t first = int64_t{blockIdx.x} * groups_per_block;
  settle(batch.of_group(first, plan), int(lesser<int64_t>(groups_per_block, groups - first)), plan,
         settings.percentiles, round);
}

struct ResultWork : Work {
  int64_t first_group;
  Address output;
};

__global__ void __launch_bounds__(kSettleThreads)
    write_results(const __grid_constant__ Table<ResultWork> table, BatchState batch,
                  SelectPlan plan, const __grid_constant__ Settings settings) {
  __shared__ ResultWork work;
  table.fetch_owner(blockIdx.x, work);
  int64_t group = (blockIdx.x - work.first_block) * kSettleThreads + threadIdx.x;
  if (group < work.groups)
    Results{work.scratch, work.output}.write(group, batch.of_group(work.first_group + group, plan),
                                             settings);
}

ResultWork result_work(const BoxWork &item, Address output) {
  return {{divide_up(item.groups, kSettleThreads), 0, item.groups, 1, item.scratch},
          item.first_group,
          output};
}

void select_across_blocks(std::vector<BoxWork> &items, std::span<const Sample> samples,
                          const SelectPlan &plan, const Settings &settings, Context &context) {
  int64_t groups = 0;
  std::vector<ResultWork> results;
  for (BoxWork &item : items) {
    item.first_group = settings.pooled ? 0 : groups;
    if (settings.pooled && groups > 0) continue;
    groups += item.groups;
    if (settings.normalizes || !settings.pooled)
      results.push_back(result_work(item, item.view.start[kOutput]));
  }
  for (const Sample &sample : samples) {
    for (int copy = 0; settings.pooled && !settings.normalizes && copy < sample.copies; ++copy)
      results.push_back(result_work(items[0], sample.start_of(copy)[kOutput]));
  }
  // The selections and the counts are cleared together.
  static_assert(sizeof(Selection) == 2 * sizeof(*BatchState::counts));
  auto *zeros = context.allocate_zeros<unsigned long long>(groups * (2 + plan.bins_per_group()));
  BatchState batch{reinterpret_cast<Selection *>(zeros),
                   context.allocate<Target>(groups * plan.targets), zeros + 2 * groups};
  BoxLaunch boxes{make_table(items, context), plan.shared_bytes()};
  int groups_per_block = greater(8 * kSettleThreads / (plan.targets * plan.bins()), 1);
  for (int round = 0; round < plan.rounds(); ++round) {
    launch(count_digits, grid_of(boxes), context, boxes.table, plan, batch, round, settings);
    launch(settle_digits, {unsigned(divide_up(groups, groups_per_block)), kSettleThreads}, context,
           batch, groups, groups_per_block, plan, round, settings);
  }
  Table<ResultWork> table = make_table(results, context);
  launch(write_results, {table.blocks, kSettleThreads}, context, table, batch, plan, settings);
}

}  // namespace

Address select_percentiles(std::span<const Sample> samples, const Settings &settings,
                           Context &context) {
  std::vector<Boxes> views = view_as_boxes(samples, settings);
  SelectPlan plan = plan_selection(views, settings, context.limits);
  std::vector<BoxWork> items = plan_work(views, plan.needs(), settings);
  int64_t groups = 0;
  for (const BoxWork &item : items) groups = item.groups + (settings.pooled ? 0 : groups);
  Address totals = settings.normalizes ? address_of(context.allocate<Scratch::Slot>(groups)) : 0;
  place_totals(items, totals, settings.pooled);

  Dealer dealer(kSelectBlocks, context.limits);
  std::vector<BoxWork> whole;
  if (can_finish_alone(items.size(), settings)) whole = dealer.take_shallow(items);
  if (!whole.empty()) {
    BoxLaunch boxes{make_table(whole, context), plan.shared_bytes()};
    launch(select_in_block, grid_of(boxes), context, boxes.table, plan, settings);
  }
  if (items.empty()) return totals;
  dealer.slice(items);
  select_across_blocks(items, samples, plan, settings, context);
  return totals;
}

}  // namespace dali_norm::gpu
