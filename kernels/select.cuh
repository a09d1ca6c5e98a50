// Order statistics of the distances that a warp holds in registers, N per lane.
// Distances are not negative. Empty slots hold NaN, which no comparison counts.
#pragma once
#include "sort.cuh"

// How many distances are at most `at`: in this lane, and in the warp.
struct Cut {
    double at;
    int mine, all;
};

template <int N>
INLINE Cut cut_at(const double (&distances)[N], double at) {
    int mine = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) count_if_at_most(mine, distances[i], at);
    return {at, mine, int(warp_sum(mine))};
}

INLINE double warp_largest(double distance) {
    const u32 high = warp_max(__double2hiint(distance));
    return __hiloint2double(high, warp_max(u32(__double2hiint(distance)) == high ? __double2loint(distance) : 0));
}

template <int N>
INLINE double largest_up_to(const double (&distances)[N], double limit) {
    double largest = 0;
#pragma unroll
    for (int i = 0; i < N; ++i)
        if (distances[i] <= limit && distances[i] > largest) largest = distances[i];
    return warp_largest(largest);
}

// Move the cuts, with low.all < rank <= high.all, together until at most 32 distances lie between them (below `high`,
// if FROM_ZERO). If all those between are equal, `high` becomes `low` and their value is returned.
template <bool FROM_ZERO, int N>
INLINE double narrow(const double (&distances)[N], int rank, Cut& low, Cut& high, double pivot) {
    const Cut start = low;
    while (high.all - (FROM_ZERO ? 0 : low.all) > 32) {
        const Cut cut = cut_at(distances, pivot);
        const bool stalled = cut.all <= low.all || cut.all >= high.all;
        if (cut.all >= rank && cut.all <= high.all) high = cut;
        if (cut.all < rank && cut.all >= low.all) low = cut;
        double from = low.at;
        if (stalled) {  // snap to the extreme distances in between, so that the next pivot separates them
            from = infinity();
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (distances[i] > low.at && distances[i] < from) from = distances[i];
            from = warp_reduce(from, [](double a, double b) { return lesser(a, b); });
            high.at = largest_up_to(distances, high.at);
            if (from == high.at) return high = low, from;
        }
        // Aim just past the rank, away from whichever cut is near enough to stay.
        const int aim = FROM_ZERO              ? 20
                        : rank - low.all < 28  ? (rank + low.all + 32) / 2
                        : high.all - rank < 28 ? (rank + high.all - 32) / 2
                                               : rank;
        if (high.at < infinity()) {
            pivot = from + (high.at - from) * __fdividef(aim - low.all, high.all - low.all);
            pivot = pivot < high.at ? pivot : from;
        } else {
            pivot = start.at + (from - start.at) * fminf(__fdividef(aim - start.all, low.all - start.all), 4);
        }
    }
    return 0;
}

// One of the at most 32 distances between two cuts. It has the ranks after `below`, up to `upto`.
struct Ranked {
    double value;
    int below, upto;

    INLINE bool has(int rank) const { return below < rank && rank <= upto; }
};

// `list` is 32 doubles of shared memory, aligned to 16 bytes.
template <int N>
INLINE Ranked rank_between(const double (&distances)[N], const Cut& low, const Cut& high, double* list) {
    const int lane = lane_index(), size = high.all - low.all, mine = high.mine - low.mine;
    int end = mine;
#pragma unroll
    for (int step = 1; step < 32; step *= 2) {
        const int earlier = __shfl_up_sync(ALL_LANES, end, step);
        if (lane >= step) end += earlier;
    }
    double* next = list + end - mine;
#pragma unroll
    for (int i = 0; i < N; ++i)
        if (distances[i] <= high.at && (low.all == 0 || distances[i] > low.at)) *next++ = distances[i];
    if (lane >= size) list[lane] = infinity();
    __syncwarp();
    const double value = list[lane];
    int at_least = 0;
#pragma unroll 1
    for (int i = 0; i < size; i += 4) {
        const double2 a = *reinterpret_cast<double2*>(list + i), b = *reinterpret_cast<double2*>(list + i + 2);
        count_if_at_most(at_least, value, a.x), count_if_at_most(at_least, value, a.y);
        count_if_at_most(at_least, value, b.x), count_if_at_most(at_least, value, b.y);
    }
    const int below = (size + 3) / 4 * 4 - at_least;
    __syncwarp();
    const u32 later = warp_or(1u << below) >> below >> 1;  // equal distances share a rank, and leave a gap after it
    return {value, low.all + below, low.all + (later ? below + __ffs(later) : size)};
}

// Call found(i, distance) for the i-th of five rising ranks, of which the first four are at most 11, in at least one
// lane. `size` distances fill the slots in order, lane by lane.
template <int N, class Found>
INLINE void select_ranks(const double (&distances)[N], int size, const int (&ranks)[5], double* list, Found found) {
    // The j-th smallest of the lanes' minima has at least j distances up to it, and about 32 ln(32 / (32 − j)).
    // The upper half of a double orders it; read as a float it is a normal number, once NaN and 0 are kept out.
    u32 least = 0x7f000000;
#pragma unroll
    for (int i = 0; i < N; ++i) least = min(least, u32(__double2hiint(distances[i])));
    float minima[1] = {__uint_as_float(max(least, 0x00800000u))};
    sort_teams<32>(minima);
    const auto bound = [&](int j) { return __hiloint2double(__float_as_uint(__shfl_sync(ALL_LANES, minima[0], j - 1)), -1); };

    const Cut nothing = {-1, 0, 0};
    Cut low = nothing, high = cut_at(distances, bound(ranks[3]));
    const double tied = narrow<true>(distances, ranks[3], low, high, -1);
    const Ranked near = rank_between(distances, nothing, high, list);
#pragma unroll
    for (int i = 0; i < 4; ++i)
        if (near.has(ranks[i]) || ranks[i] > high.all) found(i, ranks[i] > high.all ? tied : near.value);

    if (N < 4 || ranks[4] == size) return found(4, largest_up_to(distances, infinity()));
    low = high;
    high = {infinity(), (size + 31 - lane_index()) / 32, size};
    const double tied_far = narrow<false>(distances, ranks[4], low, high, bound(31));
    const Ranked far = rank_between(distances, low, high, list);
    if (far.has(ranks[4]) || ranks[4] > high.all) found(4, ranks[4] > high.all ? tied_far : far.value);
}
