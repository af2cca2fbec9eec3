// Holds the planners to one GPU's limits, for every channel count and for drawn strides. Prints how
// many plans of each kind it checked, or the first fault. Arguments: the fields of DeviceLimits.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <random>

#include "gpu/box/plan.h"
#include "gpu/select/plan.h"
#include "gpu/slab/plan.h"

using namespace dali_norm;
using namespace dali_norm::gpu;

#define REQUIRE(condition) \
  if (!(condition)) std::printf("Not true: %s\n", #condition), std::exit(1)

namespace {

constexpr int kMostChannels = 4100, kDrawn = 20000, kReservedBytes = 9216;
DeviceLimits limits;
int slab_plans, box_plans, select_plans;

void check_slabs(const Sample &sample, const Settings &settings) {
  std::vector<Slabs> slabs;
  if (!view_as_slabs({&sample, 1}, settings, kMaxSlabChannels, slabs) &&
      !view_as_pixels({&sample, 1}, settings, kMaxSlabChannels, slabs))
    return;
  std::optional<SlabPlan> plan = plan_slabs(slabs, settings, limits);
  if (!plan) return;
  const Slabs &view = slabs[0];
  int64_t pixels = tile_pixels(view, *plan, settings);
  REQUIRE(plan->cluster <= limits.max_cluster);
  REQUIRE(view.channels <= plan->threads && plan->threads <= kMaxSlabThreads &&
          plan->threads % 32 == 0);
  REQUIRE(std::min(pixels, view.pixels) * view.channels * size_of(settings.type[kInput]) <=
          plan->tile_bytes);
  REQUIRE(plan->tile_bytes + kTileSlack <= kMaxTileBytes);
  REQUIRE(plan->shared_bytes() <= limits.shared_bytes_for_each(1));
  REQUIRE(!plan->cluster || plan->cluster * pixels >= view.pixels);
  ++slab_plans;
}

void check_boxes(const Boxes &view, int most_groups) {
  REQUIRE(view.shared_bytes <= limits.shared_bytes_for_each(1));
  REQUIRE(view.teams <= most_groups && view.teams * view.lanes <= kBoxThreads);
  int64_t boxes = 1;
  for (int index = 0; index < view.rank; ++index) {
    const BoxAxis &axis = view.axes[index];
    REQUIRE(axis.threads >= 1 && axis.threads <= axis.box && axis.box <= axis.extent);
    REQUIRE(axis.threads == axis.box || std::ranges::count(view.loops, index) == 1);
    REQUIRE(axis.boxes == divide_up(axis.extent, axis.box));
    boxes *= axis.boxes;
    for (int operand = 0; operand < kStaged; ++operand)
      REQUIRE(!view.size[operand] || axis.box == 1 ||
              (axis.local_stride[operand] - axis.stride[operand]) % 16 == 0);
  }
  REQUIRE(boxes == int64_t{view.columns} * view.depth);
  ++box_plans;
}

void check_selection(std::span<const Boxes> views, Settings settings) {
  for (int count : {1, 2, Percentiles::kMost}) {
    settings.percentiles.count = count;
    SelectPlan plan = plan_selection(views, settings, limits);
    REQUIRE(plan.most_groups >= 1 && plan.rounds() * plan.digit_bits >= plan.key_bits);
    BoxPlanner planner(views, settings, BoxAccess::kRead, plan.shared_bytes(), limits);
    check_boxes(planner.for_teams(views[0], plan.most_groups), plan.most_groups);
    ++select_plans;
  }
}

// `order` lists the axes from the output's outermost.
void check(const std::vector<int64_t> &shape, unsigned reduced, const std::vector<int> &order,
           int copies, const Settings &settings) {
  std::vector<Axis> axes(shape.size());
  Sample sample{.copies = copies};
  for (Operand operand : {kInput, kOutput, kWeights}) {
    int64_t stride =
        operand == kWeights && !settings.weighted ? 0 : size_of(settings.type[operand]);
    for (int place = shape.size() - 1; place >= 0; --place) {
      int axis = operand == kOutput ? order[place] : place;
      axes[axis].extent = shape[axis], axes[axis].stride[operand] = stride;
      stride *= shape[axis];
    }
    sample.copy_stride[operand] = stride;
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) sample.append(axes[axis], reduced >> axis & 1);
  check_slabs(sample, settings);
  std::vector<Boxes> views = view_as_boxes({&sample, 1}, settings);
  BoxPlanner planner(views, settings, BoxAccess::kReadAndWrite, kReservedBytes, limits);
  check_boxes(planner.for_teams(views[0]), kBoxThreads);
  if (views[0].has_short_groups()) {
    Boxes view = planner.for_short_groups(views[0]);
    REQUIRE(view.depth == 1 && view.lanes == 1);
    check_boxes(view, kBoxThreads);
  }
  check_selection(views, settings);
}

}  // namespace

int main(int, char **arguments) {
  auto next = [&] { return std::atoi(*++arguments); };
  limits = {next(), next(), next(), next()};
  Settings settings;
  settings.type[kOutput] = Type::kF32;
  for (int channels = 1; channels <= kMostChannels; ++channels) {
    for (Type type : {Type::kU8, Type::kF16, Type::kF32}) {
      settings.type[kInput] = type;
      for (int64_t pixels : {2, 56 * 56, 50000, 270000, 9000000}) {
        for (int copies : {1, 32}) check({pixels, channels}, 1, {0, 1}, copies, settings);
      }
      check({50000, channels}, 2, {0, 1}, 32, settings);
    }
  }
  std::mt19937 random(0);
  for (int turn = 0; turn < kDrawn; ++turn) {
    std::vector<int64_t> shape(1 + random() % kMaxRank);
    for (int64_t &extent : shape) extent = 1 + random() % (2 << random() % (24 / shape.size()));
    std::vector<int> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    if (random() % 2) std::ranges::shuffle(order, random);
    settings.type[kInput] = Type(random() % 8), settings.type[kOutput] = Type(random() % 8);
    settings.type[kWeights] = Type(random() % 11), settings.weighted = random() % 3 == 0;
    settings.pooled = random() % 4 == 0;
    check(shape, random(), order, 1 + random() % 3 * 31, settings);
  }
  std::printf("%d %d %d\n", slab_plans, box_plans, select_plans);
}
