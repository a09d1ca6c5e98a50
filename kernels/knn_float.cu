// The scores of knn.cu, for cards whose float64 is slow and for over 100 reference rows.
//
// A `find_` kernel selects the five ranks in float32. If no other distance lies within rounding of a rank's, it has
// found that rank's reference row, and leaves the row's position in place of the score. `knn_measure` then computes
// that one distance in float64. Otherwise the test row goes to `queue`, and `knn_redo` selects for it in float64.
//
// The float32 tables are centred on the reference's medians and lie within ±10^18, so no sum overflows.
// The reference is padded with NaN. Limit: fewer than 2^31 scores. Twin: engine.cpu.knn.
#include "knn.cuh"

#define FIND_PARAMETERS const float* values, int rows, const float* reference, int known, int padded, int skipped, const u64* masks, int subsets, int run, double* scores, int* queued, int* queue

constexpr int RANKS = 5, STREAMING_SLOTS = 16;
constexpr float ROUNDING = 0x1p-24f;

// `select_ranks` among any number of reference rows, padded to a multiple of 128. Distances under the limit collect in
// shared memory; when that is full, the limit drops to the last rank's distance so far.
// `list` is 32 × (HELD + 1) distances of shared memory. Twin: `knn_streaming` in knn.cu, whose code is as it was timed.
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
            distances[i] = 32 * i + lane < held ? kept[32 * i + lane] : Real(__uint_as_float(0x7fc00000));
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

// For each rank, the float32 distances that may truly be its, and this lane's reference rows that have one.
struct Bands {
    float low[RANKS], high[RANKS];
    int inside[RANKS] = {}, position[RANKS] = {};

    // Rounding x, the reference row and their difference moves a distance's root by at most 2u (|x| + root), and k
    // additions by k u root / 2. That holds for a rank's distance and for its rival's, with some to spare for this sum.
    INLINE Bands(const float* found, const float* values, int rows, u64 mask) {
        float norm = 0;
        for (u64 rest = mask; rest; rest &= rest - 1) {
            const float x = __ldg(values + lowest_bit(rest) * rows);
            norm = fmaf(x, x, norm);
        }
#pragma unroll
        for (int k = 0; k < RANKS; ++k) {
            const float root = sqrtf(found[k]);
            const float reach = ROUNDING * (5 * sqrtf(norm) + (__popcll(mask) + 12) * root) + 1e-17f;
            low[k] = root > reach ? (root - reach) * (root - reach) : 0;
            high[k] = (root + reach) * (root + reach);
        }
    }

    template <int N>
    INLINE void add(const float (&distances)[N], int first) {
#pragma unroll
        for (int i = 0; i < N; ++i) {
#pragma unroll
            for (int k = 0; k < RANKS; ++k)
                if (low[k] <= distances[i] && distances[i] <= high[k]) ++inside[k], position[k] = first + 32 * i;
        }
    }

    // Each band holds at least its own distance. A score that is no position gets −1.
    INLINE void report(int index, int stride, double* scores, int* queued, int* queue) const {
        u32 mine = 0;
#pragma unroll
        for (int k = 0; k < RANKS; ++k) mine += inside[k];
        const bool sure = warp_sum(mine) == RANKS;
#pragma unroll
        for (int k = 0; k < RANKS; ++k)
            if (sure ? inside[k] : lane_index() == 0)
                scores[k * stride + index] = __longlong_as_double(sure ? position[k] : -1);
        if (!sure && lane_index() == 0) queue[atomicAdd(queued, 1)] = index;
    }
};

// For up to 32 × SLOTS reference rows. Shared memory: 40 floats per warp.
KERNEL __launch_bounds__(128) void find_in_registers(FIND_PARAMETERS) {
    const Task task(rows, subsets, run);
    float* found = shared_memory<float>() + warp_index() * 40;
    values = finished(values + task.row);
    reference = finished(reference + lane_index());
    float upper[SLOTS], distances[SLOTS];
    u64 upper_mask = 0;
    for (int subset = task.first; subset < task.end; ++subset) {
        next_distances(values, rows, reference, masks[subset], subset == task.first, upper_mask, upper, distances);
        select_ranks(distances, known, skipped, found + 8, [&](int k, float distance) { found[k] = distance; });
        __syncwarp();
        Bands bands(found, values, rows, masks[subset]);
        bands.add(distances, lane_index());
        bands.report(subset * rows + task.row, subsets * rows, scores, queued, queue);
    }
}

// For any number, padded to a multiple of 128. A second pass finds the rows in the bands.
// Shared memory: 32 × (STREAMING_SLOTS + 1) + 8 floats per warp.
KERNEL __launch_bounds__(128) void find_streaming(FIND_PARAMETERS) {
    const Task task(rows, subsets, run);
    float* found = shared_memory<float>() + warp_index() * (32 * (STREAMING_SLOTS + 1) + 8);
    values += task.row;
    for (int subset = task.first; subset < task.end; ++subset) {
        const auto keep = [&](int k, float distance) { found[k] = distance; };
        stream_ranks<STREAMING_SLOTS>(values, rows, reference, padded, skipped, masks[subset], found + 8, keep);
        __syncwarp();
        Bands bands(found, values, rows, masks[subset]);
        for (int start = lane_index(); start < padded; start += 128) {
            float distances[4];
            sum_squares(values, rows, reference + start, padded, masks[subset], distances);
            bands.add(distances, start);
        }
        bands.report(subset * rows + task.row, subsets * rows, scores, queued, queue);
    }
}

// One thread per score.
KERNEL void knn_measure(const double* values, int rows, const double* reference, int padded, const u64* masks, int subsets, double* scores) {
    if (thread_index() >= i64(RANKS) * subsets * rows) return;
    const int index = thread_index(), position = __double2loint(scores[index]);
    if (position < 0) return;
    double distance[1];
    sum_squares(values + index % rows, rows, reference + position, padded, masks[index / rows % subsets], distance);
    scores[index] = distance[0];
}

// Warps take the queue's rows in turn. The reference is padded to a multiple of 128.
// Shared memory: 32 × (STREAMING_SLOTS + 1) doubles per warp.
KERNEL __launch_bounds__(128) void knn_redo(const double* values, int rows, const double* reference, int padded, int skipped, const u64* masks, int subsets, double* scores, const int* queued, const int* queue) {
    double* list = shared_memory<double>() + warp_index() * 32 * (STREAMING_SLOTS + 1);
    for (int job = blockIdx.x * (blockDim.x / 32) + warp_index(); job < *queued; job += gridDim.x * (blockDim.x / 32)) {
        const int index = queue[job];
        const auto found = [&](int k, double distance) { scores[k * subsets * rows + index] = distance; };
        const double* row = values + index % rows;
        stream_ranks<STREAMING_SLOTS>(row, rows, reference, padded, skipped, masks[index / rows], list, found);
    }
}
