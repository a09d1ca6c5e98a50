// Squared distances to the k-th nearest reference row for five k, into scores[k][subset][row].
//
// A warp takes one test row and `run` subsets in a row. Blocks run over rows first.
// In: reference[detector][padded], with NaN after the `known` rows; ranks[5], from procedures.statistics.
// Distances are summed from the highest member down. Twin: engine.cpu.knn.
#include "select.cuh"

#define KNN_PARAMETERS const double* values, int rows, const double* reference, int known, int padded, const int* ranks, const u64* masks, int subsets, int run, double* scores

struct Task {
    int row, first, end;

    INLINE Task(int rows, int subsets, int run) {
        const u32 warp = blockIdx.x * (blockDim.x / 32) + warp_index();
        row = warp % rows;
        first = min(int(warp / rows) * run, subsets);
        end = min(first + run, subsets);
    }
};

template <int N>
INLINE void add_squares(double x, const double* others, const double (&before)[N], double (&after)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const double difference = x - __ldg(others + 32 * i);
        after[i] = fma(difference, difference, before[i]);
    }
}

template <int N>
INLINE void sum_squares(const double* values, int rows, const double* reference, int padded, u64 mask, double (&sums)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = 0;
    for (; mask; mask ^= 1ull << highest_bit(mask))
        add_squares(__ldg(values + highest_bit(mask) * rows), reference + highest_bit(mask) * padded, sums, sums);
}

// For padded == 32 × SLOTS: all distances stay in registers, and so does their sum over all but the lowest detectors,
// which neighbouring masks share. Shared memory: 32 doubles per warp.
KERNEL __launch_bounds__(128) void knn_in_registers(KNN_PARAMETERS) {
    constexpr int LOWEST = 3;
    const Task task(rows, subsets, run);
    const int wanted[5] = {ranks[0], ranks[1], ranks[2], ranks[3], ranks[4]};
    double* list = shared_memory<double>() + threadIdx.x / 32 * 32;
    values += task.row;
    reference += lane_index();
    double upper[SLOTS], distances[SLOTS];
    u64 upper_mask = 0;
    for (int subset = task.first; subset < task.end; ++subset) {
        const u64 mask = masks[subset];
        if (subset == task.first || mask >> LOWEST << LOWEST != upper_mask) {
            upper_mask = mask >> LOWEST << LOWEST;
            sum_squares(values, rows, reference, 32 * SLOTS, upper_mask, upper);
#pragma unroll
            for (int i = 0; i < SLOTS; ++i)
                if (32 * i + lane_index() >= known) upper[i] = __longlong_as_double(0x7ff8000000000000ll);
        }
#pragma unroll
        for (int i = 0; i < SLOTS; ++i) distances[i] = upper[i];
#pragma unroll
        for (int detector = LOWEST - 1; detector >= 0; --detector)
            if (mask >> detector & 1)
                add_squares(__ldg(values + detector * rows), reference + detector * 32 * SLOTS, distances, distances);
        select_ranks(distances, known, wanted, list, [&](int k, double distance) {
            scores[(i64(k) * subsets + subset) * rows + task.row] = distance;
        });
    }
}

// For any number of reference rows over 101, padded to a multiple of 128. Distances under the limit collect in shared
// memory; when that is full, the limit drops to the last rank's distance so far.
// Shared memory: 32 × (SLOTS + 1) doubles per warp.
KERNEL __launch_bounds__(128) void knn_streaming(KNN_PARAMETERS) {
    constexpr int STEP = 4;
    const Task task(rows, subsets, run);
    const int wanted[5] = {ranks[0], ranks[1], ranks[2], ranks[3], ranks[4]}, lane = lane_index();
    double* list = shared_memory<double>() + threadIdx.x / 32 * 32 * (SLOTS + 1);
    double* kept = list + 32;
    for (int subset = task.first; subset < task.end; ++subset) {
        double limit = infinity();
        int held = 0;
        const auto keep_nearer = [&](double distance) {
            const u32 nearer = __ballot_sync(ALL_LANES, distance < limit);
            if (!nearer) return;
            if (distance < limit) kept[held + __popc(nearer & ((1u << lane) - 1))] = distance;
            held += __popc(nearer);
        };
        for (int start = 0; start < padded;) {
            for (; start < padded && held <= 32 * (SLOTS - STEP); start += 32 * STEP) {
                double fresh[STEP];
                sum_squares(values + task.row, rows, reference + start + lane, padded, masks[subset], fresh);
#pragma unroll
                for (int i = 0; i < STEP; ++i) keep_nearer(fresh[i]);
            }
            __syncwarp();
            double distances[SLOTS], last = 0;
#pragma unroll
            for (int i = 0; i < SLOTS; ++i)
                distances[i] = 32 * i + lane < held ? kept[32 * i + lane] : __longlong_as_double(0x7ff8000000000000ll);
            select_ranks(distances, held, wanted, list, [&](int k, double distance) {
                if (start == padded) scores[(i64(k) * subsets + subset) * rows + task.row] = distance;
                if (k == 4) last = distance;
            });
            if (start == padded) break;
            limit = warp_largest(last);
            held = 0;
#pragma unroll
            for (int i = 0; i < SLOTS; ++i) keep_nearer(distances[i]);
            for (int i = held + lane; i < wanted[4]; i += 32) kept[i] = limit;
            held = wanted[4];
        }
    }
}
