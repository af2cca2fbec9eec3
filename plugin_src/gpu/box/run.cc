// Turns a batch into launches of the box kernels. Its samples may each need another.
#include <algorithm>

#include "gpu/box/work.h"
#include "gpu/families.h"

namespace dali_norm::gpu {
namespace {

constexpr BoxNeeds kToApply{.writes = true, .may_transpose = true};

class BoxRun {
 public:
  BoxRun(std::span<const Sample> samples, std::vector<Boxes> views, const Settings &settings,
         Context &context)
      : samples_(samples), settings_(settings), context_(context), views_(std::move(views)) {
    for (const Boxes &view : views_)
      scaled_ |= view.varies_within_groups(kScale) || view.varies_within_groups(kShift);
  }

  // Pooled samples with tiny groups would write many times their size in partials.
  bool is_worth_it() const {
    constexpr int64_t kFewPartials = 1 << 16, kTinyGroup = 4;
    if (!settings_.pooled || views_.size() == 1 || settings_.statistic == Statistic::kPercentiles)
      return true;
    int64_t size = 0, count = views_.size();
    for (const Boxes &view : views_) size += view.group_size();
    return size > count * kTinyGroup || count * views_[0].groups() < kFewPartials;
  }

  void apply_supplied() {
    std::vector<Boxes> varying =
        take_if(views_, [](const Boxes &view) { return view.group_size() < kShortGroup; });
    apply(plan_work(views_, kToApply, settings_));
    if (varying.empty()) return;
    std::ranges::for_each(varying, join_groups);
    std::vector<BoxWork> items = plan_work(varying, {.writes = true}, settings_);
    dealer(Form::kFull).slice(items);
    Settings settings = with_constants_in_memory(items, settings_, context_);
    launch_elementwise(launch_of(items, context_), settings, context_);
  }

  void apply_totals(Address totals) {
    std::vector<BoxWork> items = plan_work(views_, kToApply, settings_);
    place_totals(items, totals, settings_.pooled);
    apply(std::move(items));
  }

  void reduce_and_apply() {
    std::vector<BoxWork> items =
        plan_work(views_, settings_.normalizes ? kToApply : BoxNeeds{}, settings_);
    if (can_finish_alone(views_.size(), settings_))
      run_in_one_pass(dealer(last_form()).take_shallow(items));
    if (!items.empty()) run_in_two_passes(std::move(items));
  }

 private:
  Dealer dealer(Form form) const { return {resident_blocks(form), context_.limits}; }
  Form last_form() const {
    return settings_.normalizes ? form_to_apply(scaled_, settings_) : form_to_reduce(settings_);
  }

  void run_in_one_pass(std::vector<BoxWork> items) {
    if (items.empty()) return;
    dealer(last_form()).bundle(items);
    if (!settings_.normalizes)
      return launch_reduce(launch_of(items, context_), settings_, context_);
    Settings settings = scaled_ ? with_constants_in_memory(items, settings_, context_) : settings_;
    launch_fused(launch_of(items, context_), scaled_, settings, context_);
  }

  // The first pass follows the input, so its boxes may differ. If none does, one table serves both.
  void run_in_two_passes(std::vector<BoxWork> items) {
    std::vector<BoxWork> reduced = items;
    bool alike = !scaled_;
    for (BoxWork &item : reduced) {
      if (!settings_.normalizes) break;
      Boxes view = plan_boxes(item.view, {.writes = false}, settings_);
      alike &= view == item.view;
      item.view = view;
    }
    dealer(form_to_reduce(settings_)).slice(reduced);
    dealer(form_to_reduce(settings_)).bundle(reduced);
    BoxLaunch boxes{{}, shared_bytes_of(reduced)};
    reduce_and_merge(reduced, samples_, settings_, context_, [&](const Table<BoxWork> &table) {
      boxes.table = table;
      launch_reduce(boxes, settings_, context_);
    });
    if (!settings_.normalizes) return;
    if (alike) return launch_apply(boxes, scaled_, settings_, context_);
    for (size_t i = 0; i < items.size(); ++i) items[i].scratch.totals = reduced[i].scratch.totals;
    apply(std::move(items));
  }

  void apply(std::vector<BoxWork> items) {
    if (items.empty()) return;
    dealer(last_form()).slice(items);
    dealer(last_form()).bundle(items);
    Settings settings = scaled_ ? with_constants_in_memory(items, settings_, context_) : settings_;
    launch_apply(launch_of(items, context_), scaled_, settings, context_);
  }

  std::span<const Sample> samples_;
  const Settings &settings_;
  Context &context_;
  std::vector<Boxes> views_;
  bool scaled_ = false;
};

}  // namespace

bool run_boxes(std::span<const Sample> samples, std::vector<Boxes> views, const Settings &settings,
               Address totals, Context &context) {
  BoxRun run(samples, std::move(views), settings, context);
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
