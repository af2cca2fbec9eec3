// Element types, and conversion between them under the library's rounding rules.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <type_traits>

#ifdef __CUDACC__
#define DN_SHARED __host__ __device__ __forceinline__
#else
#define DN_SHARED inline
#endif

namespace dali_norm {

// The last three are accepted for parameters only.
enum class Type : uint8_t { kU8, kI8, kU16, kI16, kU32, kI32, kF16, kF32, kU64, kI64, kF64 };

struct Half {
  uint16_t bits;
};

// A host or device address. An integer, so that strides may step outside an allocation.
using Address = int64_t;

DN_SHARED Address address_of(const void *pointer) { return reinterpret_cast<Address>(pointer); }

template <typename T>
DN_SHARED T *pointer_to(Address address) {
  T *pointer = reinterpret_cast<T *>(address);
#ifdef __CUDA_ARCH__
  // Otherwise every access is assumed to be one that may touch shared memory.
  __builtin_assume(__isGlobal(pointer));
#endif
  return pointer;
}

template <typename T>
DN_SHARED constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <typename T>
DN_SHARED constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <typename T>
DN_SHARED constexpr T divide_up(T value, std::type_identity_t<T> divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
DN_SHARED constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return divide_up(value, multiple) * multiple;
}

// A GPU divides 32-bit integers several times faster than 64-bit ones.
DN_SHARED int64_t quotient(int64_t value, int64_t divisor) {
  if (((value | divisor) >> 32) == 0) return uint32_t(value) / uint32_t(divisor);
  return value / divisor;
}

DN_SHARED bool is_finite(double value) { return fabs(value) < HUGE_VAL; }

template <typename To, typename From>
DN_SHARED To bits_as(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// The host conversions have no branches, so that loops around them vectorize.
DN_SHARED float half_to_float(Half half) {
#ifdef __CUDA_ARCH__
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half.bits));
  return value;
#else
  uint32_t magnitude = half.bits & 0x7fffu;
  uint32_t rebias = magnitude >= 0x7c00u ? 224u << 23 : 112u << 23;
  uint32_t normal = (magnitude << 13) + rebias;
  uint32_t subnormal = bits_as<uint32_t>(float(int32_t(magnitude)) * 0x1p-24f);
  uint32_t sign = uint32_t(half.bits & 0x8000u) << 16;
  return bits_as<float>(sign | (magnitude < 0x400u ? subnormal : normal));
#endif
}

DN_SHARED Half float_to_half(float value) {
#ifdef __CUDA_ARCH__
  Half half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(value));
  return half;
#else
  uint32_t bits = bits_as<uint32_t>(value);
  int32_t magnitude = bits & 0x7fffffffu;
  uint32_t tie_breaker = 0xfffu + ((magnitude >> 13) & 1);
  uint32_t normal = (uint32_t(magnitude) - (112u << 23) + tie_breaker) >> 13;
  // Floats near 0.5 are spaced like subnormal halves, so the addition does the rounding.
  uint32_t subnormal = bits_as<uint32_t>(bits_as<float>(magnitude) + 0.5f) - (126u << 23);
  uint32_t result = magnitude < (113 << 23) ? subnormal : normal;
  result = magnitude >= (143 << 23) ? 0x7c00u : result;
  result = magnitude > (255 << 23) ? 0x7e00u : result;
  return {uint16_t(result | ((bits >> 16) & 0x8000u))};
#endif
}

template <typename Real, typename T>
DN_SHARED Real widen(T value) {
  if constexpr (std::is_same_v<T, Half>) {
    return half_to_float(value);
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<Real, float> && sizeof(T) < 4) {
    // Left to itself the compiler takes the narrow conversions, which run at a quarter of the rate.
    float widened;
    asm("cvt.rn.f32.s32 %0, %1;" : "=f"(widened) : "r"(int{value}));
    return widened;
#endif
  } else {
    return static_cast<Real>(value);
  }
}

// Whether `Real` has every value of `T`.
template <typename Real, typename T>
constexpr bool kHolds = std::is_same_v<Real, double> || !std::is_integral_v<T> || sizeof(T) < 4;

// Passes NaN on.
template <typename Real>
DN_SHARED Real clamp(Real value, Real low, Real high) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Real, float>) {
    asm("max.NaN.f32 %0, %0, %1; min.NaN.f32 %0, %0, %2;" : "+&f"(value) : "f"(low), "f"(high));
    return value;
  }
#endif
  return lesser(greater(value, low), high);
}

template <typename Real>
DN_SHARED Real greater_or_nan(Real a, Real b) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<Real, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return b != b ? b : greater(a, b);
}

// Integers round to nearest with ties to even, saturate, and take NaN as 0.
template <typename Out, typename Real>
DN_SHARED Out narrow(Real value) {
  if constexpr (std::is_same_v<Out, Half>) {
    return float_to_half(static_cast<float>(value));
  } else if constexpr (std::is_same_v<Out, float>) {
    return static_cast<float>(value);
#ifdef __CUDA_ARCH__
  } else if constexpr (std::is_same_v<Real, float>) {
    int number;
    if constexpr (std::is_same_v<Out, uint32_t>) number = __float2uint_rn(value);
    if constexpr (std::is_same_v<Out, int32_t>) number = __float2int_rn(value);
    if constexpr (std::is_same_v<Out, uint8_t>)
      asm("cvt.rni.u8.f32 %0, %1;" : "=r"(number) : "f"(value));
    if constexpr (std::is_same_v<Out, int8_t>)
      asm("cvt.rni.s8.f32 %0, %1;" : "=r"(number) : "f"(value));
    if constexpr (std::is_same_v<Out, uint16_t>)
      asm("cvt.rni.u16.f32 %0, %1;" : "=r"(number) : "f"(value));
    if constexpr (std::is_same_v<Out, int16_t>)
      asm("cvt.rni.s16.f32 %0, %1;" : "=r"(number) : "f"(value));
    return static_cast<Out>(number);
#endif
  } else {
    using Exact = std::conditional_t<sizeof(Out) == 4, double, Real>;
    constexpr int64_t kCount = int64_t{1} << (8 * sizeof(Out));
    constexpr int64_t kLowest = std::is_signed_v<Out> ? -kCount / 2 : 0;
    Exact number = value == value ? value : 0;
    return static_cast<Out>(std::rint(clamp<Exact>(number, kLowest, kLowest + kCount - 1)));
  }
}

// Calls `visitor` with a value of the C++ type, for the eight types of data.
template <typename Visitor>
DN_SHARED auto visit_type(Type type, Visitor &&visitor) {
  switch (type) {
    case Type::kU8: return visitor(uint8_t{});
    case Type::kI8: return visitor(int8_t{});
    case Type::kU16: return visitor(uint16_t{});
    case Type::kI16: return visitor(int16_t{});
    case Type::kU32: return visitor(uint32_t{});
    case Type::kI32: return visitor(int32_t{});
    case Type::kF16: return visitor(Half{});
    default: return visitor(float{});
  }
}

DN_SHARED int size_of(Type type) {
  // A digit for each type, from the right. A switch would cost a kernel a dozen branches.
  return 0x888'42'44'22'11 >> 4 * int(type) & 0xf;
}

// The same for the types of parameters, masks and weights.
template <typename Visitor>
DN_SHARED auto visit_any_type(Type type, Visitor &&visitor) {
  switch (type) {
    case Type::kU64: return visitor(uint64_t{});
    case Type::kI64: return visitor(int64_t{});
    case Type::kF64: return visitor(double{});
    default: return visit_type(type, visitor);
  }
}

DN_SHARED double load(Address address, Type type) {
  return visit_any_type(
      type, [&](auto tag) { return widen<double>(*pointer_to<const decltype(tag)>(address)); });
}

DN_SHARED void store(Address address, Type type, double value) {
  if (type == Type::kF32) {
    *pointer_to<float>(address) = static_cast<float>(value);
    return;
  }
  visit_type(type,
             [&](auto tag) { *pointer_to<decltype(tag)>(address) = narrow<decltype(tag)>(value); });
}

}  // namespace dali_norm
