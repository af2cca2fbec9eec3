#include "operators/common/lowering.h"

#include <algorithm>

namespace dali_norm {

Sample &Lowering::add(int index) {
  forms_.emplace_back();
  repeat(index);
  return forms_.back();
}

void Lowering::repeat(int index) {
  Member &member = members_.emplace_back();
  member.index = index, member.form = int(forms_.size()) - 1;
}

void Lowering::place(Operand operand, const Batch &batch) {
  for (Member &member : members_) member.base[operand] = batch.address(member.index);
}

void Lowering::place(std::span<const Binding> bindings, Settings &settings, gpu::Context *context) {
  struct HostValue {
    Operand operand;
    std::span<Member> users;
    Address source;
    size_t bytes, offset;
  };
  std::vector<HostValue> uploads;
  size_t embedded = 0, upload_bytes = 0;
  auto point = [](std::span<Member> users, Operand operand, Address address) {
    for (Member &member : users) member.base[operand] = address;
  };
  for (auto [operand, argument] : bindings) {
    std::span<const float> constant = argument->floats();
    settings.type[operand] = argument->type();
    settings.embedded[operand] =
        !argument->per_sample() && embedded + constant.size() <= Settings::kMaxEmbedded;
    if (settings.embedded[operand]) {
      std::ranges::copy(constant, settings.constants + embedded);
      if (!constant.empty()) point(members_, operand, embedded * sizeof(float));
      embedded += constant.size();
      continue;
    }
    size_t sharing = argument->per_sample() ? 1 : members_.size();
    for (size_t i = 0; i < members_.size(); i += sharing) {
      std::span users = std::span(members_).subspan(i, sharing);
      Address source = argument->address(members_[i].index);
      if (!context || argument->on_gpu()) {
        point(users, operand, source);
        continue;
      }
      size_t bytes = volume(argument->shape(members_[i].index)) * size_of(argument->type());
      if (bytes) uploads.push_back({operand, users, source, bytes, upload_bytes});
      upload_bytes += round_up(bytes, sizeof(double));
    }
  }
  if (!context || uploads.empty()) return;
  auto *staged = static_cast<char *>(context->pinned_memory(upload_bytes));
  for (const HostValue &value : uploads) {
    std::memcpy(staged + value.offset, pointer_to<const char>(value.source), value.bytes);
  }
  Address uploaded = address_of(context->upload_pinned(staged, upload_bytes));
  for (const HostValue &value : uploads) point(value.users, value.operand, uploaded + value.offset);
}

std::span<const Sample> Lowering::samples() {
  samples_.clear();
  const Member *previous = nullptr;
  for (const Member &member : members_) {
    PerOperand step = member.base;
    if (previous) step.advance(previous->base, -1);
    if (previous && previous->form == member.form &&
        (samples_.back().copies == 1 || samples_.back().copy_stride == step)) {
      samples_.back().copy_stride = step;
      ++samples_.back().copies;
    } else {
      samples_.emplace_back(forms_[member.form]).start.advance(member.base, 1);
    }
    previous = &member;
  }
  return samples_;
}

}  // namespace dali_norm
