#include "operators/common/batch.h"

#include <optional>

namespace dali_norm {
namespace {

std::optional<Type> type_of(dali::DALIDataType type) {
  switch (type) {
    case DALI_BOOL:
    case DALI_UINT8: return Type::kU8;
    case DALI_INT8: return Type::kI8;
    case DALI_UINT16: return Type::kU16;
    case DALI_INT16: return Type::kI16;
    case DALI_UINT32: return Type::kU32;
    case DALI_INT32: return Type::kI32;
    case DALI_FLOAT16: return Type::kF16;
    case DALI_FLOAT: return Type::kF32;
    case DALI_UINT64: return Type::kU64;
    case DALI_INT64: return Type::kI64;
    case DALI_FLOAT64: return Type::kF64;
    default: return {};
  }
}

[[noreturn]] void refuse_type(dali::DALIDataType type, std::string_view name,
                              const char *expected) {
  std::string given = type == DALI_FLOAT64 ? "float64" : dali::make_string(type);
  throw dali::DaliTypeError(
      dali::make_string("`", name, "` has type ", given, "; expected ", expected, "."));
}

}  // namespace

std::string to_text(Shape shape) {
  std::string text;
  for (int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "(" + text + (shape.size() == 1 ? ",)" : ")");
}

Type data_type(dali::DALIDataType type, std::string_view name) {
  std::optional<Type> known = type_of(type);
  if (known && *known <= Type::kF32 && type != DALI_BOOL) return *known;
  refuse_type(type, name, "uint8, int8, uint16, int16, uint32, int32, float16 or float32");
}

Type numeric_type(dali::DALIDataType type, std::string_view name) {
  if (std::optional<Type> known = type_of(type)) return *known;
  refuse_type(type, name, "a numeric type");
}

Batch Batch::input(const dali::Workspace &workspace, int index) {
  if (workspace.InputIsType<dali::GPUBackend>(index)) {
    return Batch(workspace.Input<dali::GPUBackend>(index));
  }
  return Batch(workspace.Input<dali::CPUBackend>(index));
}

Batch Batch::data(const dali::Workspace &workspace) {
  Batch batch = input(workspace, 0);
  if (batch.rank() < 1 || batch.rank() > kMaxRank) {
    refuse("`x` has rank ", batch.rank(), "; expected 1 to ", kMaxRank, ".");
  }
  return batch;
}

}  // namespace dali_norm
