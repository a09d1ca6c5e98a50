// Squared distances to the k-th nearest reference row for five k, into scores[k][subset][row].
//
// The k are 1, 3, 5, 10 and 100, each plus `skipped`, which is 1 if the test rows are the reference; or the farthest.
// In: reference[detector][padded], with infinity after the `known` rows in `knn_few`, and NaN in the others.
// Limit: fewer than 2^31 scores.
// Twin: engine.cpu.knn.
#include "knn.cuh"

#define KNN_PARAMETERS const double* values, int rows, const double* reference, int known, int padded, int skipped, const u64* masks, int subsets, int run, double* scores

// Sort eight distances at a time, and merge them into the twelve nearest. `index` is subset × rows + row.
INLINE void merge_ranks(KNN_PARAMETERS, int index) {
    constexpr int STEP = 8, NEAR = 12;
    const int row = index % rows;
    if (index >= subsets * rows) return;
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
KERNEL __launch_bounds__(128) void knn_few(KNN_PARAMETERS) {
    merge_ranks(values, rows, reference, known, padded, skipped, masks, subsets, run, scores, thread_index());
}

// The same for the indices in a queue.
KERNEL __launch_bounds__(128) void knn_redo_few(KNN_PARAMETERS, const int* queued, const int* queue) {
    for (i64 job = thread_index(); job < *queued; job += gridDim.x * blockDim.x)
        merge_ranks(values, rows, reference, known, padded, skipped, masks, subsets, run, scores, queue[job]);
}

// For over 100 reference rows, padded to 32 × SLOTS: all distances stay in registers.
// Shared memory: 32 doubles per warp.
KERNEL __launch_bounds__(128) void knn_in_registers(KNN_PARAMETERS) {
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

// For any larger number of reference rows, padded to a multiple of 128. Distances under the limit collect in shared
// memory; when that is full, the limit drops to the last rank's distance so far.
// Shared memory: 32 × (SLOTS + 1) doubles per warp.
KERNEL __launch_bounds__(128) void knn_streaming(KNN_PARAMETERS) {
    constexpr int STEP = 4;
    const Task task(rows, subsets, run);
    const int last_rank = 100 + skipped, lane = lane_index();
    double* list = shared_memory<double>() + warp_index() * 32 * (SLOTS + 1);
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
            select_ranks(distances, held, skipped, list, [&](int k, double distance) {
                if (start == padded) scores[(k * subsets + subset) * rows + task.row] = distance;
                if (k == 4) last = distance;
            });
            if (start == padded) break;
            limit = warp_largest(last);
            held = 0;
#pragma unroll
            for (int i = 0; i < SLOTS; ++i) keep_nearer(distances[i]);
            for (int i = held + lane; i < last_rank; i += 32) kept[i] = limit;
            held = last_rank;
        }
    }
}
