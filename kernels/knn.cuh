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
