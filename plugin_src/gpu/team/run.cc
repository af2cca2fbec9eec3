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
  bool staged = false;
  for (TeamWork &item : items) {
    item.blocks = divide_up(rounds_of(item.view), rounds), item.block_rounds = rounds;
    staged |= item.view.staged;
  }
  if (settings.normalizes) settings = with_constants_in_memory(items, settings, context);
  TeamLaunch teams{make_table(items, context), items[0].view.seating, staged};
  (settings.normalizes ? launch_normalize : launch_statistics)(teams, settings, context);
}

bool suits_teams(std::span<const TeamWork> items, const DeviceLimits &limits) {
  int64_t count = 0, elements = 0, room = 0;
  bool has_columns = false;
  for (const TeamWork &item : items) {
    const Teams &teams = item.view;
    count += teams.count, elements += int64_t{teams.count} * teams.members;
    room += int64_t{teams.count} * teams.room();
    has_columns |= teams.seating == Seating::kColumn;
  }
  // Threads do not share a column, so there must be enough to keep the memory busy.
  if (has_columns && count < 2 * kTeamThreads * limits.multiprocessors) return false;
  // An empty place costs as much as a full one, and boxes leave few in a large group.
  constexpr int kLargeGroup = 512, kLeastPercent = 70;
  return elements <= count * kLargeGroup || elements * 100 >= room * kLeastPercent;
}

}  // namespace

bool run_teams(std::span<const Sample> samples, std::span<const Boxes> views,
               const Settings &settings, Context &context) {
  if (!settings.reduces()) return false;
  if (settings.pooled && views.size() > 1) return false;
  std::vector<TeamWork> items;
  items.reserve(views.size());
  const Sample &first = samples[0];
  for (const Boxes &view : views) {
    std::optional<Teams> teams = plan_teams(view, settings);
    if (!teams) return false;
    double members = teams->members, degrees = members - settings.ddof;
    items.push_back({0, 0, *teams, 0, 1 / members, degrees > 0 ? 1 / degrees : 0,
                     settings.pooled ? first.copies : 1, first.copy_stride[kOutput],
                     first.copy_stride[kSpread]});
  }
  if (!suits_teams(items, context.limits)) return false;
  for (Seating seating : {Seating::kTeam, Seating::kSlot, Seating::kColumn}) {
    launch(take_if(items, [&](const TeamWork &item) { return item.view.seating == seating; }),
           settings, context);
  }
  return true;
}

}  // namespace dali_norm::gpu
