// Turns a batch of small groups into launches of the team kernels.
#include "gpu/box/work.h"
#include "gpu/families.h"
#include "gpu/team/work.h"

namespace dali_norm::gpu {
namespace {

int64_t rounds_of(const Teams &teams) { return divide_up<int64_t>(teams.count, teams.in_block()); }

void launch(std::vector<TeamWork> items, Settings settings, Context &context) {
  if (items.empty()) return;
  // Several rounds share a block's setup, as long as there are blocks enough for a few waves.
  constexpr int kBlocksEach = 12, kMostRounds = 8;
  int64_t rounds = 0;
  for (const TeamWork &item : items) rounds += rounds_of(item.view);
  rounds = clamp<int64_t>(rounds / (kBlocksEach * context.limits.multiprocessors), 1, kMostRounds);
  for (TeamWork &item : items) {
    item.blocks = divide_up(rounds_of(item.view), rounds), item.block_rounds = rounds;
  }
  if (settings.normalizes) settings = with_constants_in_memory(items, settings, context);
  TeamLaunch teams{make_table(items, context), items[0].view.has_a_group_in_each_slot()};
  (settings.normalizes ? launch_normalize : launch_statistics)(teams, settings, context);
}

}  // namespace

bool run_teams(std::span<const Sample> samples, const Settings &settings, Context &context) {
  if (!settings.reduces()) return false;
  std::vector<Boxes> views = view_as_boxes(samples, settings);
  if (!can_finish_alone(views.size(), settings)) return false;
  std::vector<TeamWork> items;
  items.reserve(views.size());
  int64_t count = 0, elements = 0, room = 0;
  for (const Boxes &view : views) {
    std::optional<Teams> teams = plan_teams(view, settings);
    if (!teams) return false;
    count += teams->count, elements += int64_t{teams->count} * teams->members;
    room += int64_t{teams->count} * teams->room();
    double members = teams->members, degrees = members - settings.ddof;
    items.push_back({0, 0, *teams, 0, 1 / members, degrees > 0 ? 1 / degrees : 0});
  }
  // An empty place costs as much as a full one, and boxes leave few in a large group.
  constexpr int kLargeGroup = 512, kLeastPercent = 70;
  if (elements > count * kLargeGroup && elements * 100 < room * kLeastPercent) return false;
  launch(take_if(items, [](const TeamWork &item) { return item.view.has_a_group_in_each_slot(); }),
         settings, context);
  launch(std::move(items), settings, context);
  return true;
}

}  // namespace dali_norm::gpu
