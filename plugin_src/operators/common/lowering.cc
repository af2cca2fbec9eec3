#include "operators/common/lowering.h"

#include <algorithm>

#include "operators/common/upload.h"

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

// Copied once: sending a mean image with each batch can take longer than the kernels do.
Address Lowering::on_gpu(Operand operand, std::span<const float> constant, gpu::Context &context) {
  dali::mm::uptr<float> &kept = gpu_constants_[operand];
  if (!kept) {
    kept = dali::mm::alloc_raw_unique<float, dali::mm::memory_kind::device>(constant.size());
    gpu::check(cudaMemcpyAsync(kept.get(), constant.data(), constant.size_bytes(),
                               cudaMemcpyHostToDevice, context.stream));
    gpu::check(cudaStreamSynchronize(context.stream));  // a later run may have another stream
  }
  return address_of(kept.get());
}

void Lowering::place(std::span<const Binding> bindings, Settings &settings, gpu::Context *context) {
  if (members_.empty()) return;
  Upload upload(context);
  std::vector<Address> addresses[kOperands];
  size_t embedded = 0;
  for (auto [operand, argument] : bindings) {
    std::span<const float> constant = argument->floats();
    settings.type[operand] = argument->type();
    settings.embedded[operand] =
        !argument->per_sample() && embedded + constant.size() <= Settings::kMaxEmbedded;
    if (!settings.embedded[operand] && !argument->per_sample() && context) {
      addresses[operand].assign(last_index() + 1, on_gpu(operand, constant, *context));
    } else if (!settings.embedded[operand]) {
      upload.add(*argument, last_index() + 1, addresses[operand]);
    } else if (!constant.empty()) {
      std::ranges::copy(constant, settings.constants + embedded);
      for (Member &member : members_) member.base[operand] = embedded * sizeof(float);
      embedded += constant.size();
    }
  }
  upload.send();
  for (auto [operand, argument] : bindings) {
    if (settings.embedded[operand]) continue;
    for (Member &member : members_) member.base[operand] = addresses[operand][member.index];
  }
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
