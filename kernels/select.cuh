// Order statistics of the distances that a warp holds in registers, N per lane. `Real` is double or float.
// Distances are not negative. Empty slots hold NaN, which no comparison counts.
#pragma once
#include "sort.cuh"

// How many distances are at most `at`: in this lane, and in the warp.
template <class Real>
struct Cut {
    Real at;
    int mine, all;
};

template <class Real, int N>
INLINE Cut<Real> cut_at(const Real (&distances)[N], Real at) {
    int mine = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) count_if_at_most(mine, distances[i], at);
    return {at, mine, int(warp_sum(mine))};
}

INLINE double warp_largest(double distance) {
    const u32 high = warp_max(__double2hiint(distance));
    return __hiloint2double(high, warp_max(u32(__double2hiint(distance)) == high ? __double2loint(distance) : 0));
}

INLINE float warp_largest(float distance) { return __uint_as_float(warp_max(__float_as_uint(distance))); }

// A distance's upper 32 bits, and the largest distance that has them.
INLINE u32 upper_bits(double distance) { return __double2hiint(distance); }
INLINE u32 upper_bits(float distance) { return __float_as_uint(distance); }

template <class Real>
INLINE Real largest_with(u32 upper) {
    if constexpr (sizeof(Real) == 8) return __hiloint2double(upper, -1);
    else return __uint_as_float(upper);
}

template <class Real> struct Two { using type = double2; };
template <> struct Two<float> { using type = float2; };

template <class Real, int N>
INLINE Real largest_up_to(const Real (&distances)[N], Real limit) {
    Real largest = 0;
#pragma unroll
    for (int i = 0; i < N; ++i)
        if (distances[i] <= limit && distances[i] > largest) largest = distances[i];
    return warp_largest(largest);
}

// Move the cuts, with low.all < rank <= high.all, together until at most 32 distances lie between them (below `high`,
// if FROM_ZERO). If all those between are equal, `high` becomes `low` and their value is returned; else infinity.
template <bool FROM_ZERO, class Real, int N>
INLINE Real narrow(const Real (&distances)[N], int rank, Cut<Real>& low, Cut<Real>& high, Real pivot) {
    const Cut<Real> start = low;
    while (high.all - (FROM_ZERO ? 0 : low.all) > 32) {
        const Cut<Real> cut = cut_at(distances, pivot);
        const bool stalled = cut.all <= low.all || cut.all >= high.all;
        if (cut.all >= rank && cut.all <= high.all) high = cut;
        if (cut.all < rank && cut.all >= low.all) low = cut;
        Real from = low.at;
        if (stalled) {  // snap to the extreme distances in between, so that the next pivot separates them
            from = Real(infinity());
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (distances[i] > low.at && distances[i] < from) from = distances[i];
            from = warp_reduce(from, [](Real a, Real b) { return lesser(a, b); });
            high.at = largest_up_to(distances, high.at);
            if (from == high.at) return high = low, from;
        }
        // Aim just past the rank, away from whichever cut is near enough to stay.
        const int aim = FROM_ZERO              ? 20
                        : rank - low.all < 28  ? (rank + low.all + 32) / 2
                        : high.all - rank < 28 ? (rank + high.all - 32) / 2
                                               : rank;
        if (high.at < Real(infinity())) {
            pivot = from + (high.at - from) * __fdividef(aim - low.all, high.all - low.all);
            pivot = pivot < high.at ? pivot : from;
        } else {
            pivot = start.at + (from - start.at) * fminf(__fdividef(aim - start.all, low.all - start.all), 4);
        }
    }
    return Real(infinity());
}

// One of the at most 32 distances between two cuts. Counting from the lower cut, it has the ranks that are set in
// `ranks`, whose bit 0 is rank 1.
template <class Real>
struct Ranked {
    Real value;
    u32 ranks;
};

// The ranks past the upper cut go to `beyond`. `list` is 32 distances of shared memory, aligned to 16 bytes.
template <bool FROM_ZERO, class Real, int N>
INLINE Ranked<Real> rank_between(const Real (&distances)[N], Cut<Real> low, Cut<Real> high, Real beyond, Real* list) {
    if (FROM_ZERO) low = {-1, 0, 0};
    const int lane = lane_index(), size = high.all - low.all, mine = high.mine - low.mine;
    int end = mine;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, end, step);
        if (lane >= step) end += earlier;
    }
    Real* next = list + end - mine;
#pragma unroll
    for (int i = 0; i < N; ++i)
        if (distances[i] <= high.at && (FROM_ZERO || distances[i] > low.at)) *next++ = distances[i];
    if (lane >= size) list[lane] = beyond;
    __syncwarp();
    using Pair = typename Two<Real>::type;
    const Real value = list[lane];
    int at_least = 0;
#pragma unroll 1
    for (int i = 0; i < size; i += 4) {
        const Pair a = *reinterpret_cast<Pair*>(list + i), b = *reinterpret_cast<Pair*>(list + i + 2);
        count_if_at_most(at_least, value, a.x), count_if_at_most(at_least, value, a.y);
        count_if_at_most(at_least, value, b.x), count_if_at_most(at_least, value, b.y);
    }
    const int below = (size + 3) / 4 * 4 - at_least;
    __syncwarp();
    // Equal distances share a place and leave a gap after it, up to the next place that is taken.
    const u32 place = 1u << below, later = warp_or(place) & 0 - 2 * place;
    return {value, (later & 0 - later) - place};
}

constexpr u32 rank_bit(int rank) { return 1u << (rank - 1); }
constexpr u32 NEAR_RANKS = rank_bit(1) | rank_bit(3) | rank_bit(5) | rank_bit(10);

// Call found(i, distance), in at least one lane, for the i-th of the ranks 1, 3, 5, 10 and 100, each plus `skipped`.
// `size` distances, no fewer than the last rank, fill the slots in order, lane by lane.
template <class Real, int N, class Found>
INLINE void select_ranks(const Real (&distances)[N], int size, int skipped, Real* list, Found found) {
    // The j-th smallest of the lanes' minima has at least j distances up to it, and about 32 ln(32 / (32 − j)).
    // The upper half of a double is enough to order them.
    u32 least = ~0u;
#pragma unroll
    for (int i = 0; i < N; ++i) least = min(least, upper_bits(distances[i]));
    least = sort_lanes(least);
    const auto bound = [&](int j) { return largest_with<Real>(__shfl_sync(ALL_LANES, least, j - 1)); };

    Cut<Real> low = {-1, 0, 0}, high = cut_at(distances, bound(10 + skipped));
    Real beyond = narrow<true>(distances, 10 + skipped, low, high, Real(-1));
    const Ranked<Real> near = rank_between<true>(distances, low, high, beyond, list);
#pragma unroll 1
    for (u32 ranks = near.ranks >> skipped & NEAR_RANKS; ranks; ranks ^= 1u << highest_bit(ranks))
        found(min(highest_bit(ranks) / 2, 3), near.value);

    low = high;
    high = {Real(infinity()), (size + 31 - lane_index()) / 32, size};
    beyond = narrow<false>(distances, 100 + skipped, low, high, bound(31));
    const Ranked<Real> far = rank_between<false>(distances, low, high, beyond, list);
    if (far.ranks >> min(99 + skipped - low.all, 31) & 1) found(4, far.value);
}
