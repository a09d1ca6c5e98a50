// Sorting in registers, across the lanes of a warp, and in memory. Keys are never NaN.
#pragma once
#include "common.cuh"

INLINE void exchange(float& a, float& b) {
    const float low = fminf(a, b);
    b = fmaxf(a, b);
    a = low;
}

INLINE void exchange(double& a, double& b) {
    const double low = lesser(a, b);
    b = b < a ? a : b;
    a = low;
}

// Batcher's odd-even merge sort of keys[FROM, FROM + N). Every index is a constant, so the keys stay in registers.
template <int FROM, int N, int RUN = 1, int STEP = 1, class Keys>
INLINE void sort_registers(Keys& keys) {
    if constexpr (RUN < N) {
#pragma unroll
        for (int i = STEP % RUN; i + STEP < N; ++i)
            if ((i - STEP % RUN) / STEP % 2 == 0 && i / (2 * RUN) == (i + STEP) / (2 * RUN))
                exchange(keys[FROM + i], keys[FROM + i + STEP]);
        if constexpr (STEP > 1) sort_registers<FROM, N, RUN, STEP / 2>(keys);
        else sort_registers<FROM, N, 2 * RUN, 2 * RUN>(keys);
    }
}

// Sort a bitonic keys[FROM, FROM + N).
template <int FROM, int N, class Keys>
INLINE void clean_registers(Keys& keys) {
    if constexpr (N % 2) {
        sort_registers<FROM, N>(keys);
    } else {
#pragma unroll
        for (int i = FROM; i < FROM + N / 2; ++i) exchange(keys[i], keys[i + N / 2]);
        clean_registers<FROM, N / 2>(keys);
        clean_registers<FROM + N / 2, N / 2>(keys);
    }
}

// Bitonic sort within each team of LANES neighbouring lanes. A team's first lane ends with its N smallest keys,
// ascending. A lane that must keep the larger of two keys holds them negated, so that every lane takes a minimum.
template <int LANES, int N>
INLINE void sort_teams(float (&keys)[N]) {
    float sign = 1;
    const auto negate_if = [&](bool upper) {
        const float factor = upper ? -sign : sign;
        sign *= factor;
#pragma unroll
        for (int i = 0; i < N; ++i) keys[i] *= factor;
    };
    sort_registers<0, N>(keys);
#pragma unroll(N * LANES <= 256 ? 5 : 1)
    for (int span = 1; span < LANES; span *= 2) {
        negate_if(lane_index() & span);
#pragma unroll
        for (int i = 0; i < (N + 1) / 2; ++i) {
            const int mirror = N - 1 - i;
            const float facing = __shfl_xor_sync(ALL_LANES, keys[mirror], 2 * span - 1);
            if (i != mirror) keys[mirror] = fminf(keys[mirror], -__shfl_xor_sync(ALL_LANES, keys[i], 2 * span - 1));
            keys[i] = fminf(keys[i], -facing);
        }
#pragma unroll(N * LANES <= 256 ? 5 : 1)
        for (int step = span / 2; step; step /= 2) {
            negate_if(lane_index() & step);
#pragma unroll
            for (int i = 0; i < N; ++i) keys[i] = fminf(keys[i], -__shfl_xor_sync(ALL_LANES, keys[i], step));
        }
        negate_if(false);
        clean_registers<0, N>(keys);
    }
}

// Bitonic sort of one key per lane, ascending.
INLINE u32 sort_lanes(u32 key) {
#pragma unroll
    for (int span = 1; span < 32; span *= 2) {
#pragma unroll
        for (int step = span; step; step /= 2) {
            const u32 other = __shfl_xor_sync(ALL_LANES, key, step == span ? 2 * span - 1 : step);
            key = lane_index() & step ? max(key, other) : min(key, other);
        }
    }
    return key;
}

// How many of the ascending `values` are below `x`, or at most `x`.
template <bool OR_EQUAL>
INLINE int count_below(const double* values, int size, double x) {
    int below = 0;
    for (; size > 1; size -= size / 2) {
        const double middle = values[below + size / 2 - 1];
        below += (OR_EQUAL ? middle <= x : middle < x) ? size / 2 : 0;
    }
    return below + (OR_EQUAL ? values[below] <= x : values[below] < x);
}

// Merge sort by the whole block, between two buffers of `size`; returns the one that holds the result. It starts and
// ends with a barrier. Each thread finds where its piece of a merge begins, then merges that piece alone.
INLINE const double* sort_block(double* from, double* to, int size) {
    constexpr int PIECE = 7;  // odd, to spread the threads over the banks
    __syncthreads();
    for (int start = threadIdx.x * PIECE; start < size; start += blockDim.x * PIECE) {
        double piece[PIECE];
#pragma unroll
        for (int i = 0; i < PIECE; ++i) piece[i] = start + i < size ? from[start + i] : infinity();
        sort_registers<0, PIECE>(piece);
#pragma unroll
        for (int i = 0; i < PIECE; ++i)
            if (start + i < size) from[start + i] = piece[i];
    }
    __syncthreads();
    for (int pieces = 1; pieces * PIECE < size; pieces *= 2) {
        for (int piece = threadIdx.x; piece * PIECE < size; piece += blockDim.x) {
            const int start = piece * PIECE, first = (piece & -(2 * pieces)) * PIECE;
            const int middle = min(first + pieces * PIECE, size), end = min(middle + pieces * PIECE, size);
            int left = max(first, start - (end - middle));
            for (int most = min(start, middle); left < most;) {
                const int probe = (left + most) / 2;
                if (from[probe] <= from[middle + start - probe - 1]) left = probe + 1;
                else most = probe;
            }
            int right = middle + start - left;
            double a = left < middle ? from[left] : infinity(), b = right < end ? from[right] : infinity();
#pragma unroll
            for (int i = 0; i < PIECE; ++i) {
                const bool takes_left = a <= b;
                if (start + i < end) to[start + i] = takes_left ? a : b;
                const int next = takes_left ? ++left : ++right;
                const double value = next < (takes_left ? middle : end) ? from[next] : infinity();
                a = takes_left ? value : a;
                b = takes_left ? b : value;
            }
        }
        __syncthreads();
        double* merged = to;
        to = from;
        from = merged;
    }
    return from;
}
