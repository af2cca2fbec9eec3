// DALI's batches, types and errors, in the terms that the jobs use.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <variant>

#include "core/job.h"
#include "dali/pipeline/operator/error_reporting.h"
#include "dali/pipeline/workspace/workspace.h"

namespace dali_norm {

using Shape = std::span<const int64_t>;

// Raises ValueError in Python.
template <typename... Parts>
[[noreturn]] void refuse(const Parts &...parts) {
  throw std::invalid_argument(dali::make_string(parts...));
}

// Shapes are printed as Python prints them.
std::string to_text(Shape shape);

inline int64_t volume(Shape shape) {
  int64_t product = 1;
  for (int64_t extent : shape) product *= extent;
  return product;
}

// One of the eight types of data. `name` is the argument to blame for any other.
Type data_type(dali::DALIDataType type, std::string_view name);
// Those, bool, and the 64-bit types.
Type numeric_type(dali::DALIDataType type, std::string_view name);

// An input or output on either device.
class Batch {
 public:
  Batch() = default;
  template <typename Backend>
  explicit Batch(const dali::TensorList<Backend> &list)
      : list_(&list), shapes_(&list.shape()), type_(list.type()) {}

  static Batch input(const dali::Workspace &workspace, int index);
  // Input 0, with its rank checked.
  static Batch data(const dali::Workspace &workspace);

  bool on_gpu() const { return list_.index() == 1; }
  int size() const { return shapes_->num_samples(); }
  int rank() const { return shapes_->sample_dim(); }
  dali::DALIDataType type() const { return type_; }
  const dali::TensorListShape<> &shapes() const { return *shapes_; }

  Shape shape(int sample) const {
    return {shapes_->shapes.data() + size_t(sample) * rank(), size_t(rank())};
  }
  bool is_uniform() const {
    const std::vector<int64_t> &extents = shapes_->shapes;
    return size() < 2 || std::equal(extents.begin() + rank(), extents.end(), extents.begin());
  }
  std::string layout() const {
    return std::visit([](auto *list) { return list->GetLayout().str(); }, list_);
  }
  Address address(int sample) const {
    return std::visit([=](auto *list) { return address_of(list->raw_tensor(sample)); }, list_);
  }

 private:
  std::variant<const dali::TensorList<dali::CPUBackend> *,
               const dali::TensorList<dali::GPUBackend> *>
      list_;
  const dali::TensorListShape<> *shapes_ = nullptr;
  dali::DALIDataType type_ = DALI_NO_TYPE;
};

// What a job tells DALI to allocate. All of its outputs are alike.
struct Outputs {
  dali::TensorListShape<> shapes;
  dali::DALIDataType type;
  std::string layout;
};

}  // namespace dali_norm
