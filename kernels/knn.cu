// Squared distances to the k-th nearest reference row for five k, into scores[k][subset][row].
//
// The k are 1, 3, 5, 10 and 100, each plus `skipped`, which is 1 if the test rows are the reference; or the farthest.
// In: reference[detector][padded], with infinity after the `known` rows in `knn_few`, and NaN in the others.
// A kernel that is given a `queue` does only the subset × rows + row that it lists.
// Limit: fewer than 2^31 scores.
// Twin: engine.cpu.knn.
#include "knn.cuh"

#define KNN_PARAMETERS const double* values, int rows, const double* reference, int known, int padded, int skipped, const u64* masks, int subsets, double* scores

// Sort eight distances at a time, and merge them into the twelve nearest.
INLINE void merge_ranks(KNN_PARAMETERS, int index) {
    constexpr int STEP = 8, NEAR = 12;
    const int row = index % rows;
    const u64 mask = masks[index / rows];
    double near[NEAR], farthest = 0;
#pragma unroll
    for (int i = 0; i < NEAR; ++i) near[i] = infinity();
    for (int start = 0; start < padded; start += STEP) {
        double fresh[STEP] = {};
        for (u64 rest = mask; rest;) {
            const int detector = highest_bit(rest);
            rest ^= 1ull << detector;
            const double x = __ldg(values + (detector * rows + row));
            const double2* others = reinterpret_cast<const double2*>(reference + (detector * padded + start));
#pragma unroll
            for (int i = 0; i < STEP; i += 2) {
                const double2 two = __ldg(others + i / 2);
                fresh[i] = fma(x - two.x, x - two.x, fresh[i]);
                fresh[i + 1] = fma(x - two.y, x - two.y, fresh[i + 1]);
            }
        }
        sort_registers<0, STEP>(fresh);
        if (start + STEP <= known) farthest = greater(farthest, fresh[STEP - 1]);
        else
#pragma unroll
            for (int i = 0; i < STEP - 1; ++i) farthest = start + i < known ? greater(farthest, fresh[i]) : farthest;
#pragma unroll
        for (int i = 0; i < STEP; ++i) near[NEAR - 1 - i] = lesser(near[NEAR - 1 - i], fresh[i]);
        clean_registers<0, NEAR>(near);
    }
    constexpr int RANKS[] = {1, 3, 5, 10};
#pragma unroll
    for (int k = 0; k < 4; ++k)
        scores[k * subsets * rows + index] = lesser(skipped ? near[RANKS[k]] : near[RANKS[k] - 1], farthest);
    scores[4 * subsets * rows + index] = farthest;
}

// For up to 100 reference rows, padded to a multiple of 8. One thread per subset and test row.
KERNEL __launch_bounds__(128) void knn_few(KNN_PARAMETERS, const int* queued, const int* queue) {
    for (i64 job = thread_index(); job < (queue ? *queued : subsets * rows); job += gridDim.x * blockDim.x)
        merge_ranks(values, rows, reference, known, padded, skipped, masks, subsets, scores, queue ? queue[job] : job);
}

// For over 100 reference rows, padded to 32 × SLOTS: all distances stay in registers.
// Shared memory: 32 doubles per warp.
KERNEL __launch_bounds__(128) void knn_in_registers(KNN_PARAMETERS, int run) {
    const Task task(rows, subsets, run);
    double* list = shared_memory<double>() + warp_index() * 32;
    values = finished(values + task.row);
    reference = finished(reference + lane_index());
    scores = finished(scores + task.row);
    double upper[SLOTS], distances[SLOTS];
    u64 upper_mask = 0;
    for (int subset = task.first; subset < task.end; ++subset) {
        const u64 mask = masks[subset];
        next_distances(values, rows, reference, mask, subset == task.first, upper_mask, upper, distances);
        select_ranks(distances, known, skipped, list, [&](int k, double distance) {
            scores[(k * subsets + subset) * rows] = distance;
        });
    }
}

// For any number over 100, padded to a multiple of 128. One warp per subset and test row.
// Shared memory: 32 × (STREAMING_SLOTS + 1) doubles per warp.
KERNEL __launch_bounds__(128) void knn_streaming(KNN_PARAMETERS, const int* queued, const int* queue) {
    double* list = shared_memory<double>() + warp_index() * 32 * (STREAMING_SLOTS + 1);
    const int warps = blockDim.x / 32;
    for (int job = blockIdx.x * warps + warp_index(); job < (queue ? *queued : subsets * rows); job += gridDim.x * warps) {
        const int index = queue ? queue[job] : job;
        const auto found = [&](int k, double distance) { scores[k * subsets * rows + index] = distance; };
        stream_ranks<STREAMING_SLOTS>(values + index % rows, rows, reference, padded, skipped, masks[index / rows], list, found);
    }
}
