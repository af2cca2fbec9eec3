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
#include "gpu/team/plan.h"

using namespace dali_norm;
using namespace dali_norm::gpu;

#define REQUIRE(condition) \
  if (!(condition)) std::printf("Not true: %s\n", #condition), std::exit(1)

namespace {

constexpr int kMostChannels = 4100, kDrawn = 20000, kMostFollowed = 5000;
DeviceLimits limits;
int slab_plans, team_plans, box_plans, select_plans;

void check_slabs(const Sample &sample, const Settings &settings) {
  std::vector<Slabs> slabs;
  if (!view_as_slabs({&sample, 1}, settings, kMaxSlabChannels, slabs)) return;
  std::optional<SlabPlan> plan = plan_slabs(slabs, settings, limits);
  if (!plan) return;
  const Slabs &view = slabs[0];
  int64_t pixels = tile_pixels(view, *plan, settings);
  REQUIRE(plan->cluster <= limits.max_cluster);
  REQUIRE(view.channels <= plan->threads && plan->threads <= kMaxSlabThreads &&
          plan->threads % 32 == 0);
  int pixel_bytes = view.channels * size_of(settings.type[kInput]) +
                    (settings.weighted ? view.mask_channels() : 0);
  REQUIRE(std::min(pixels, view.pixels) * pixel_bytes <= plan->tile_bytes);
  REQUIRE(plan->tile_bytes + kTileSlack <= kMaxTileBytes);
  REQUIRE(plan->shared_bytes() <= limits.shared_bytes_for_each(1));
  REQUIRE(!plan->cluster || plan->cluster * pixels >= view.pixels);
  ++slab_plans;
}

void check_boxes(const Boxes &uncut, const BoxNeeds &needs, const Settings &settings) {
  Boxes view = plan_boxes(uncut, needs, settings);
  REQUIRE(view.groups() == uncut.groups() && view.group_size() == uncut.group_size());
  REQUIRE(view.teams <= needs.most_teams);
  REQUIRE(view.teams * view.lanes <= kBoxThreads);
  REQUIRE(!needs.one_group_a_team || view.kept_slots == 1);
  int64_t boxes = 1, threads = 1;
  for (int index = 0; index < view.rank; ++index) {
    const BoxAxis &axis = view.axes[index];
    int each = (index == view.slot_axis ? kSlots : 1) * (index == view.turn_axis ? kTurns : 1);
    REQUIRE(axis.threads >= 1 && axis.box == axis.threads * each);
    REQUIRE(axis.last_box >= 1 && axis.last_box <= axis.box);
    REQUIRE(int64_t{axis.boxes - 1} * axis.box + axis.last_box == axis.extent);
    boxes *= axis.boxes, threads *= axis.threads;
    for (int operand = 0; operand < kOperands; ++operand) {
      if (!(view.packed >> operand & 1)) continue;
      int size = size_of(settings.type[operand]);
      REQUIRE(index == 0 ? axis.stride[operand] == size && axis.extent % kSlots == 0
                         : axis.stride[operand] % (kSlots * size) == 0);
    }
  }
  REQUIRE(boxes == int64_t{view.columns} * view.depth && threads == view.teams * view.lanes);
  // More would have to be asked for.
  REQUIRE(view.shared_bytes() <= 40 << 10);
  if (view.is_transposed()) {
    const BoxAxis &read = view.axes[0], &written = view.axes[view.written_axis];
    REQUIRE(read.box * written.box == threads * kSlots * kTurns && written.box <= kBoxThreads);
  }
  ++box_plans;
}

// Follows every thread, where they are few. The input is dense, so an element's address tells its
// group.
void check_teams(const Boxes &view, const Settings &settings) {
  std::optional<Teams> teams = plan_teams(view, settings);
  if (!teams) return;
  REQUIRE(teams->members <= teams->room() && teams->in_block() >= 1);
  ++team_plans;
  int64_t elements = view.groups() * view.group_size();
  if (elements > kMostFollowed) return;
  std::vector<bool> is_held(elements);
  int turns = teams->seating == Seating::kColumn ? teams->members : kTurns;
  for (uint32_t team = 0; team < teams->count; ++team) {
    int64_t groups[kSlots] = {-1, -1, -1, -1}, members[kSlots] = {};
    for (int place = 0; place < kSlots * turns << teams->lane_bits; ++place) {
      int turn = place % turns, slot = place / turns % kSlots, lane = place / (kSlots * turns);
      if (teams->member(lane, slot, turn) < 0) continue;
      PerOperand at = teams->start;
      auto advance = [&](const PerOperand &stride, int64_t steps) { at.advance(stride, steps); };
      teams->go_to(team, advance), teams->go_to_lane(lane, advance);
      advance(teams->turn_step, turn);
      for (Operand operand : {kInput, kOutput, kWeights}) {
        if (teams->packed >> operand & 1)
          REQUIRE(at[operand] % (kSlots * size_of(settings.type[operand])) == 0);
      }
      advance(teams->slot_step, slot);
      int64_t element = at[kInput] / size_of(settings.type[kInput]), group = 0, output = 0;
      REQUIRE(0 <= element && element < elements);
      for (const BoxAxis &axis : view.used_axes()) {
        int64_t index = at[kInput] / axis.stride[kInput] % axis.extent;
        group += index * axis.group_stride, output += index * axis.stride[kOutput];
      }
      REQUIRE(at[kOutput] == (settings.normalizes ? output : group * int{sizeof(float)}));
      int own = teams->has_a_group_in_each_slot() ? slot : 0;
      REQUIRE(groups[own] < 0 || groups[own] == group);
      groups[own] = group, ++members[own], is_held[element] = true;
    }
    REQUIRE(members[0] == view.group_size());
  }
  REQUIRE(std::ranges::count(is_held, true) == elements);
}

void check_selection(std::span<const Boxes> views, Settings settings) {
  for (int count : {1, 2, Percentiles::kMost}) {
    settings.percentiles.count = count;
    SelectPlan plan = plan_selection(views, settings, limits);
    REQUIRE(plan.most_groups >= 1 && plan.rounds() * plan.digit_bits >= plan.key_bits);
    REQUIRE(plan.shared_bytes() <= limits.shared_bytes_for_each(2));
    check_boxes(views[0], plan.needs(), settings);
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
  for (BoxNeeds needs : {BoxNeeds{}, {.writes = true}, {.writes = true, .may_transpose = true}})
    check_boxes(views[0], needs, settings);
  check_teams(views[0], settings);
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
  settings.type[kInput] = settings.type[kWeights] = Type::kU8, settings.weighted = true;
  for (int channels = 1; channels <= 16; ++channels) {
    for (int64_t pixels = 2; pixels < 1e8; pixels += 1 + pixels / 8) {
      for (int copies : {1, 32}) check({pixels, channels}, 1, {0, 1}, copies, settings);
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
    settings.normalizes = random() % 4 > 0;
    if (!settings.normalizes) settings.type[kOutput] = Type::kF32;
    check(shape, random(), order, 1 + random() % 3 * 31, settings);
  }
  std::printf("%d %d %d %d\n", slab_plans, team_plans, box_plans, select_plans);
}
