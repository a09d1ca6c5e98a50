// What the knn kernels share. `Real` is double or float.
// In: values[detector][rows] and reference[detector][padded]. Distances are summed from the highest member down.
#pragma once
#include "select.cuh"

// A warp takes one test row and `run` subsets in a row. Blocks run over rows first.
struct Task {
    int row, first, end;

    INLINE Task(int rows, int subsets, int run) {
        const u32 warp = blockIdx.x * (blockDim.x / 32) + warp_index();
        row = warp % rows;
        first = min(int(warp / rows) * run, subsets);
        end = min(first + run, subsets);
    }
};

template <class Real, int N>
INLINE void add_squares(Real x, const Real* others, const Real (&before)[N], Real (&after)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const Real difference = x - __ldg(others + 32 * i);
        after[i] = fma(difference, difference, before[i]);
    }
}

template <class Real, int N>
INLINE void sum_squares(const Real* values, int rows, const Real* reference, int padded, u64 mask,
                        Real (&sums)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = 0;
    for (; mask; mask ^= 1ull << highest_bit(mask))
        add_squares(__ldg(values + highest_bit(mask) * rows), reference + highest_bit(mask) * padded, sums, sums);
}

// One row's distances from 32 × SLOTS reference rows, with `values` and `reference` moved to the row and the lane.
// `upper` is their sum over all but the lowest detectors, which neighbouring masks share.
template <class Real>
INLINE void next_distances(const Real* values, int rows, const Real* reference, u64 mask, bool is_first,
                           u64& upper_mask, Real (&upper)[SLOTS], Real (&distances)[SLOTS]) {
    constexpr int LOWEST = 3;
    if (is_first || mask >> LOWEST << LOWEST != upper_mask) {
        upper_mask = mask >> LOWEST << LOWEST;
        sum_squares(values, rows, reference, 32 * SLOTS, upper_mask, upper);
    }
    u32 rest = mask & (1 << LOWEST) - 1;
    const auto add_next = [&](const Real (&before)[SLOTS]) {
        const int detector = highest_bit(rest);
        rest ^= 1 << detector;
        add_squares(__ldg(values + detector * rows), reference + detector * 32 * SLOTS, before, distances);
    };
    if (rest) {
        add_next(upper);
#pragma unroll 1
        while (rest) add_next(distances);
    } else {
#pragma unroll
        for (int i = 0; i < SLOTS; ++i) distances[i] = upper[i];
    }
}

constexpr int STREAMING_SLOTS = 16;

// `select_ranks` among any number of reference rows, padded to a multiple of 128. Distances under the limit collect in
// shared memory; when that is full, the limit drops to the last rank's distance so far.
// `list` is 32 × (HELD + 1) distances of shared memory.
template <int HELD, class Real, class Found>
INLINE void stream_ranks(const Real* values, int rows, const Real* reference, int padded, int skipped, u64 mask,
                         Real* list, Found found) {
    constexpr int STEP = 4;
    const int last_rank = 100 + skipped, lane = lane_index();
    Real* kept = list + 32;
    Real limit = infinity();
    int held = 0;
    const auto keep_nearer = [&](Real distance) {
        const u32 nearer = __ballot_sync(ALL_LANES, distance < limit);
        if (!nearer) return;
        if (distance < limit) kept[held + __popc(nearer & ((1u << lane) - 1))] = distance;
        held += __popc(nearer);
    };
    for (int start = 0; start < padded;) {
        for (; start < padded && held <= 32 * (HELD - STEP); start += 32 * STEP) {
            Real fresh[STEP];
            sum_squares(values, rows, reference + start + lane, padded, mask, fresh);
#pragma unroll
            for (int i = 0; i < STEP; ++i) keep_nearer(fresh[i]);
        }
        __syncwarp();
        Real distances[HELD], last = 0;
#pragma unroll
        for (int i = 0; i < HELD; ++i)
            distances[i] = 32 * i + lane < held ? kept[32 * i + lane] : Real(not_a_number());
        select_ranks(distances, held, skipped, list, [&](int k, Real distance) {
            if (start == padded) found(k, distance);
            if (k == 4) last = distance;
        });
        if (start == padded) break;
        limit = warp_largest(last);
        held = 0;
#pragma unroll
        for (int i = 0; i < HELD; ++i) keep_nearer(distances[i]);
        for (int i = held + lane; i < last_rank; i += 32) kept[i] = limit;
        held = last_rank;
    }
}
