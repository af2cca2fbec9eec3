// Turns a batch into launches of the box kernels. Its samples may each need another.
#include <algorithm>

#include "gpu/box/work.h"
#include "gpu/families.h"

namespace dali_norm::gpu {
namespace {

class BoxRun {
 public:
  BoxRun(std::span<const Sample> samples, const Settings &settings, Context &context)
      : samples_(samples),
        settings_(settings),
        context_(context),
        views_(view_as_boxes(samples, settings)),
        reader_(views_, settings, BoxAccess::kRead, kExchangeBytes, context.limits),
        writer_(views_, settings, BoxAccess::kReadAndWrite, kExchangeBytes, context.limits) {
    for (const Boxes &view : views_)
      scaled_ |= view.varies_within_groups(kScale) || view.varies_within_groups(kShift);
  }

  // Pooled samples with short groups would write more partials than they have values.
  bool is_worth_it() const {
    constexpr int64_t kFewPartials = 1 << 16;
    if (!settings_.pooled || views_.size() == 1 || settings_.statistic == Statistic::kPercentiles)
      return true;
    int64_t size = 0, count = views_.size();
    for (const Boxes &view : views_) size += view.group_size();
    return size > count * kShortGroup || count * views_[0].groups() < kFewPartials;
  }

  void apply_supplied() {
    std::vector<Boxes> varying =
        take_if(views_, [](const Boxes &view) { return view.group_size() < kShortGroup; });
    apply(whole_columns(views_, writer_));
    if (varying.empty()) return;
    std::ranges::for_each(varying, join_groups);
    std::vector<BoxWork> items = whole_columns(varying, writer_);
    slice(items, writer_);
    Settings settings = with_constants_in_memory(items);
    launch_elementwise(launch_of(items, context_), settings, context_);
  }

  void apply_totals(Address totals) {
    std::vector<BoxWork> items = whole_columns(views_, writer_);
    place_totals(items, totals, settings_.pooled);
    apply(std::move(items));
  }

  void reduce_and_apply() {
    const BoxPlanner &planner = settings_.normalizes ? writer_ : reader_;
    if (can_finish_alone(views_.size(), settings_))
      run_short_groups(take_if(views_, &Boxes::has_short_groups), planner);
    std::vector<BoxWork> items = whole_columns(views_, planner);
    run_in_one_pass(take_shallow(items, planner, settings_));
    if (!items.empty()) run_in_two_passes(std::move(items));
  }

 private:
  void run_short_groups(const std::vector<Boxes> &views, const BoxPlanner &planner) {
    if (views.empty()) return;
    std::vector<BoxWork> items;
    for (const Boxes &view : views) items.push_back(box_work(planner.for_short_groups(view), 1));
    Settings settings = with_constants_in_memory(items);
    launch_short_groups(launch_of(items, context_), settings, context_);
  }

  void run_in_one_pass(std::vector<BoxWork> items) {
    if (items.empty()) return;
    if (!settings_.normalizes)
      return launch_reduce(launch_of(items, context_), settings_, context_);
    Settings settings = scaled_ ? with_constants_in_memory(items) : settings_;
    launch_fused(launch_of(items, context_), scaled_, settings, context_);
  }

  // With no output to make room for, the first pass has boxes of its own.
  void run_in_two_passes(std::vector<BoxWork> items) {
    std::vector<BoxWork> reduced = items;
    for (BoxWork &item : reduced)
      item.view = settings_.normalizes ? reader_.for_teams(item.view) : item.view;
    slice(reduced, reader_);
    reduce_and_merge(reduced, samples_, settings_, context_, [&](const Table<BoxWork> &table) {
      launch_reduce({table, shared_bytes_of(reduced)}, settings_, context_);
    });
    if (!settings_.normalizes) return;
    for (size_t i = 0; i < items.size(); ++i) items[i].scratch.totals = reduced[i].scratch.totals;
    apply(std::move(items));
  }

  void apply(std::vector<BoxWork> items) {
    if (items.empty()) return;
    slice(items, writer_);
    Settings settings = scaled_ ? with_constants_in_memory(items) : settings_;
    launch_apply(launch_of(items, context_), scaled_, settings, context_);
  }

  // A warp reads launch parameters one address at a time, so constants that threads step through
  // are uploaded.
  Settings with_constants_in_memory(std::span<BoxWork> items) {
    Settings settings = settings_;
    Address uploaded = 0;
    for (Operand operand : {kMean, kSpread, kScale, kShift}) {
      auto varies = [&](const BoxWork &item) {
        return std::ranges::any_of(item.view.axes,
                                   [&](const BoxAxis &axis) { return axis.stride[operand] != 0; });
      };
      if (!settings.embedded[operand] || !settings.has_parameter(operand) ||
          std::ranges::none_of(items, varies))
        continue;
      if (!uploaded)
        uploaded = address_of(context_.upload(settings.constants, Settings::kMaxEmbedded));
      settings.embedded[operand] = false;
      for (BoxWork &item : items) item.view.start[operand] += uploaded;
    }
    return settings;
  }

  std::span<const Sample> samples_;
  const Settings &settings_;
  Context &context_;
  std::vector<Boxes> views_;
  BoxPlanner reader_, writer_;
  bool scaled_ = false;
};

}  // namespace

bool run_boxes(std::span<const Sample> samples, const Settings &settings, Address totals,
               Context &context) {
  BoxRun run(samples, settings, context);
  if (!run.is_worth_it()) return false;
  if (totals) {
    run.apply_totals(totals);
  } else if (settings.reduces()) {
    run.reduce_and_apply();
  } else {
    run.apply_supplied();
  }
  return true;
}

}  // namespace dali_norm::gpu
