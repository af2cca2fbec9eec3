// Moves a thread's chunk between global memory and registers.
//
// Sizes and types are told apart once for each chunk, so one kernel serves all of them.
#pragma once

#include "gpu/box/view.h"
#include "gpu/common/chunk.h"

namespace dali_norm::gpu {

template <typename T>
using Chunk = T[kSlots][kTurns];

template <typename T>
__device__ auto flat(Chunk<T> &chunk) -> T (&)[kSlots * kTurns] {
  return reinterpret_cast<T(&)[kSlots * kTurns]>(chunk);
}

// A mask has a bit for each value of a chunk, slot after slot.
constexpr unsigned kWholeChunk = 0xffff, kFirstSlot = 0x000f, kFirstTurn = 0x1111;

__device__ inline unsigned slot_bits(unsigned mask, int slot) {
  return mask >> slot * kTurns & kFirstSlot;
}
__device__ inline bool has(unsigned mask, int slot, int turn) {
  return mask & 1u << (slot * kTurns + turn);
}

template <typename Visitor>
__device__ void for_each_value(const Visitor &visitor) {
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) visitor(slot, turn);
  }
}

template <typename Test>
__device__ unsigned mask_of(const Test &test) {
  unsigned mask = 0;
  for_each_value([&](int slot, int turn) {
    if (test(slot, turn)) mask |= 1u << (slot * kTurns + turn);
  });
  return mask;
}

// Where an operand's chunk lies.
struct Spot {
  Address first;
  int64_t slot_step, turn_step;
  unsigned present;
  bool packed;

  // Each calls `visitor` with the places that are present.
  template <typename T, typename Visitor>
  __device__ void for_each_vector(const Visitor &visitor) const {
    Address at = first;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn, at += turn_step) {
      if (has(present, 0, turn)) visitor(pointer_to<T>(at), turn);
    }
  }

  template <typename T, typename Visitor>
  __device__ void for_each_element(const Visitor &visitor) const {
    Address row = first;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn, row += turn_step) {
      Address at = row;
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot, at += slot_step) {
        if (has(present, slot, turn)) visitor(pointer_to<T>(at), slot, turn);
      }
    }
  }
};

// On its last read, input is marked to leave L2 before input that will be read again.
enum class Read { kEarly, kLast };

template <typename Visitor>
__device__ void visit_size(int size, const Visitor &visitor) {
  size == 4 ? visitor(uint32_t{}) : size == 2 ? visitor(uint16_t{}) : visitor(uint8_t{});
}

// A chunk of elements of up to 4 bytes, as their bits. What is not present is zero.
class Words {
 public:
  // Only starts the loads, so that another operand's may start before any is used.
  template <Read kRead = Read::kEarly>
  __device__ void fetch(const Spot &spot, int size) {
    auto load = [](auto *at) { return kRead == Read::kLast ? __ldcs(at) : __ldg(at); };
    for_each_value([&](int slot, int turn) { of[slot][turn] = 0; });
    visit_size(size, [&]<typename Bits>(Bits) {
      if (!spot.packed) {
        return spot.for_each_element<const Bits>(
            [&](const Bits *at, int slot, int turn) { of[slot][turn] = __ldg(at); });
      }
      spot.for_each_vector<const Vector<Bits>>([&](auto *at, int turn) {
        auto words = bits_as<VectorWords<Bits>>(load(at));
#pragma unroll
        for (int word = 0; word < sizeof(Bits); ++word) of[word][turn] = words.of[word];
      });
    });
  }

  // Gives each element of a fetched vector its own word.
  __device__ void unpack(const Spot &spot, int size) {
    if (!spot.packed || size == 4) return;
    auto unpack_as = [&]<typename Bits>(Bits) {
      for_each_value([&](int back, int turn) {
        int slot = kSlots - 1 - back, byte = slot * sizeof(Bits);
        of[slot][turn] = Bits(of[byte / 4][turn] >> byte % 4 * 8);
      });
    };
    size == 2 ? unpack_as(uint16_t{}) : unpack_as(uint8_t{});
  }

  // Marked as streaming, so that the output does not push input out of L2.
  __device__ void store(const Spot &spot, int size) const {
    visit_size(size, [&]<typename Bits>(Bits) {
      if (!spot.packed) {
        return spot.for_each_element<Bits>(
            [&](Bits *at, int slot, int turn) { __stcs(at, Bits(of[slot][turn])); });
      }
      spot.for_each_vector<Vector<Bits>>([&](auto *at, int turn) {
        VectorWords<Bits> words;
        auto word = [&](int slot) { return of[slot][turn]; };
        if constexpr (sizeof(Bits) == 4) {
          words = {word(0), word(1), word(2), word(3)};
        } else if constexpr (sizeof(Bits) == 2) {
          words = {__byte_perm(word(0), word(1), 0x5410), __byte_perm(word(2), word(3), 0x5410)};
        } else {
          words = {__byte_perm(__byte_perm(word(0), word(1), 0x40),
                               __byte_perm(word(2), word(3), 0x40), 0x5410)};
        }
        __stcs(at, bits_as<Vector<Bits>>(words));
      });
    });
  }

  __device__ unsigned nonzeros(Type type) const {
    uint32_t magnitude = type == Type::kF32 ? 0x7fffffff : type == Type::kF16 ? 0x7fff : ~0u;
    return mask_of([&](int slot, int turn) { return of[slot][turn] & magnitude; });
  }

  // The same for vectors of bytes that are not unpacked, four at a time.
  __device__ unsigned nonzero_bytes() const {
    uint32_t nibbles = 0;
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      uint32_t word = of[0][turn];
      nibbles |= ((((word & 0x7f7f7f7f) + 0x7f7f7f7f) | word) & 0x80808080) >> (7 - turn);
    }
    return __byte_perm(nibbles | nibbles >> 4, 0, 0x4420);
  }

  // `Value` holds every value of the type.
  template <typename Value>
  __device__ void decode(Type type, Chunk<Value> &values) const {
    auto as = [&]<typename T>(T) {
      for_each_value(
          [&](int slot, int turn) { values[slot][turn] = decoded<Value, T>(of[slot][turn]); });
    };
    // With a case that sets nothing, the compiler would keep the chunk before in registers.
    if constexpr (std::is_same_v<Value, double>) {
      visit_type(type, as);
    } else if (!std::is_integral_v<Value> && type >= Type::kF16) {
      type == Type::kF32 ? as(float{}) : as(Half{});
    } else {
      type == Type::kI8 ? as(int8_t{}) : type == Type::kI16 ? as(int16_t{}) : as(uint16_t{});
    }
  }

  template <typename Real>
  __device__ void encode(Type type, const Chunk<Real> &values) {
    visit_type(type, [&]<typename Out>(Out) {
      using Rounded = std::conditional_t<kHolds<float, Out>, float, Real>;
      for_each_value([&](int slot, int turn) {
        of[slot][turn] = bits_as<BitsOf<Out>>(narrow<Out>(Rounded(values[slot][turn])));
      });
    });
  }

  template <typename Real>
  __device__ void clamp_and_encode(const Settings &settings, Chunk<Real> &values) {
    if (settings.clamps()) {
      for_each_value([&](int slot, int turn) {
        values[slot][turn] = clamp<Real>(values[slot][turn], settings.low, settings.high);
      });
    }
    encode(settings.type[kOutput], values);
  }

  __device__ void clear_all_but(unsigned mask) { fill_gaps(flat(of), mask, 0u); }

  Chunk<uint32_t> of;

 private:
  template <typename Bits>
  using Vector = std::conditional_t<sizeof(Bits) == 4, uint4,
                                    std::conditional_t<sizeof(Bits) == 2, uint2, unsigned>>;
  template <typename Bits>
  struct VectorWords {
    uint32_t of[sizeof(Bits)];
  };

  template <typename Value, typename T>
  __device__ static Value decoded(uint32_t word) {
    if constexpr (!std::is_integral_v<T>) {
      return widen<Value>(bits_as<T>(BitsOf<T>(word)));
    } else if constexpr (std::is_same_v<Value, double>) {
      // Making a double from an integer's bits spares the slow conversion unit.
      constexpr unsigned kBias = std::is_signed_v<T> ? 1u << 31 : 0;
      return __hiloint2double(0x43300000, unsigned(T(word)) ^ kBias) - (0x1p52 + kBias);
    } else {
      return std::is_signed_v<T> ? widen<Value>(T(word)) : Value(word);
    }
  }
};

struct Doubles {
  Chunk<double> of;
};

// For the types that masks, weights and parameters seldom have.
__device__ __noinline__ inline Doubles load_any(Spot spot, Type type) {
  Doubles loaded{};
  visit_any_type(type, [&]<typename T>(T) {
#pragma unroll 1
    for (int slot = 0; slot < kSlots; ++slot, spot.first += spot.slot_step) {
#pragma unroll
      for (int turn = 0; turn < kTurns; ++turn) {
        if (has(spot.present, slot, turn))
          loaded.of[slot][turn] =
              widen<double>(*pointer_to<const T>(spot.first + turn * spot.turn_step));
      }
    }
  });
  return loaded;
}

}  // namespace dali_norm::gpu
