// What a thread gathers of a group in one pass, with no weights. Absent values are zero.
#pragma once

#include "gpu/team/seat.cuh"

namespace dali_norm::gpu {

struct Statistics {
  float mean, stddev;
};

// For integers of up to 16 bits, whose sums are exact.
struct IntegerSums {
  using Value = int;

  int sum = 0;
  int64_t squares = 0;

  __device__ void start_at(int) {}
  __device__ void add_square(int x, bool) { squares += int64_t{x} * x; }

  template <int kGroups>
  __device__ Statistics finish(Seat<kGroups> &seat) const {
    const TeamWork &work = seat.work();
    int total = seat.sum(sum);
    float mean = float(total * work.per_member);
    if (!seat.settings.writes_spread) return {mean};
    int64_t scaled_m2 = seat.sum(squares) * work.view.members - int64_t{total} * total;
    return {mean, sqrtf(float(scaled_m2 * work.per_member * work.per_degree))};
  }
};

// For a whole group of any type. About one of its values, the squares lose at most 12 of double's
// bits, and `sum` is exact wherever taking the pivot out of it cancels.
struct PivotedDoubles {
  using Value = double;

  double sum = 0, squares = 0, pivot;

  __device__ void start_at(double first) { pivot = first; }
  __device__ void add_square(double x, bool present) {
    if (double distance = x - pivot; present) squares += distance * distance;
  }

  __device__ Statistics finish(Seat<kSlots> &seat) const {
    const TeamWork &work = seat.work();
    float mean = float(sum * work.per_member);
    if (!seat.settings.writes_spread) return {mean};
    double rest = sum - pivot * work.view.members;
    double m2 = greater(squares - rest * (rest * work.per_member), 0.0);
    return {mean, float(sqrt(m2 * work.per_degree))};
  }
};

}  // namespace dali_norm::gpu
