// From a family's scores to counts. The scores are computed here, on the chip, and never stored.
//
// A family is a function (subset index, mask) -> function (row) -> float64 score. Whole warps call the first.
// Out: counts[subset]: 2 per pair the anomaly wins and 1 per tie; or, if `precision_unit` is not 0, the sum of the
//      anomalies' precisions in that unit. Integer sums make the result independent of thread order.
// KEYS > 0 compiles the quick route, on float32 keys, which may leave subsets in `queue`; KEYS == 0 the general one.
// PRECISIONS makes the quick route that of average precision, and MANY_TIES one that expects many distinct ties.
// Twin: engine.cpu.counting.
#pragma once
#include "sort.cuh"

#define COUNT_PARAMETERS const u64* masks, int subsets, int rows, int anomalies, double precision_unit, int* queued, int* queue, double* scratch, i64* counts
#define COUNT_ARGUMENTS masks, subsets, rows, anomalies, precision_unit, queued, queue, scratch, counts
#define COUNT_KERNEL KERNEL __launch_bounds__(KEYS ? 128 : 512, 1)

// One class is sorted, and the other's rows probe it: the smaller one, unless it must be the anomalies.
struct Classes {
    int sorted_first, sorted, probes_first, probes;
    bool anomalies_probe;

    INLINE Classes(int rows, int anomalies, bool anomalies_sorted = false) {
        anomalies_probe = !anomalies_sorted && 2 * anomalies > rows;
        sorted = anomalies_probe ? rows - anomalies : anomalies;
        probes = rows - sorted;
        sorted_first = anomalies_probe ? anomalies : 0;
        probes_first = anomalies_probe ? 0 : anomalies;
    }

    INLINE i64 for_anomalies(i64 for_probes) const {
        return anomalies_probe ? for_probes : 2ll * sorted * probes - for_probes;
    }
};

// Scores several rows. A family overloads this if it can share work between them.
template <class Score, int N>
INLINE void score_rows(const Score& score, const int (&rows)[N], double (&scores)[N]) {
#pragma unroll
    for (int i = 0; i < N; ++i) scores[i] = score(rows[i]);
}

#if KEYS
#include "places.cuh"

// Replace each of some counters by the sum of those after it.
INLINE void sum_from_the_top(u32* counters, int size) {
    u32 above = 0;
    for (int top = size - 1; top >= 0; top -= 32) {
        const int at = top - lane_index();
        const u32 own = at >= 0 ? counters[at] : 0;
        u32 sum = own;
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            const u32 earlier = __shfl_up_sync(ALL_LANES, sum, step);
            if (lane_index() >= step) sum += earlier;
        }
        if (at >= 0) counters[at] = above + sum - own;
        above += __shfl_sync(ALL_LANES, sum, 31);
    }
}

// The sum of the precisions, given sorted anomalies. Each normal row adds 1 to the counter of the gap that it falls in.
// Summed from the top, the counters give the normal rows at or above each anomaly.
template <class Score>
INLINE bool add_precisions(Placer<Score>& placer, int rows, double unit, u32* gaps, i64& total) {
    const int lane = lane_index(), anomalies = placer.held;
    __syncwarp();
    for (int i = lane; i <= anomalies; i += 32) gaps[i] = 0;
    __syncwarp();
    bool fine = placer.template place_rows<false>(anomalies, rows, [&](Place place) { atomicAdd(gaps + place.up_to, 1u); });
    __syncwarp();
    sum_from_the_top(gaps, anomalies + 1);
    __syncwarp();

    const auto add_anomaly = [&](int below) {
        const int found = anomalies - below;
        total += i64(rint(found * unit / (found + int(gaps[below]))));
    };
    bool keys_repeat = false;
    for (int i = lane; i + 1 < anomalies; i += 32) keys_repeat |= placer.key_of_place(i) == placer.key_of_place(i + 1);
    if (__ballot_sync(ALL_LANES, keys_repeat))
        fine = fine && placer.template place_rows<true>(0, anomalies, [&](Place place) { add_anomaly(place.below); });
    else
        for (int i = lane; i < anomalies; i += 32) add_anomaly(i);
    total = warp_reduce(total, [](i64 a, i64 b) { return a + b; });
    return fine;
}

// A warp takes 32 / TEAM subsets. It sorts them side by side, and probes them one after the other. For AUC, a class of
// over TEAM × KEYS rows is sorted and probed in chunks; for PRECISIONS the anomalies must fit.
// Shared memory: WARP_WORDS per warp. Limit: 2 × TEAM × KEYS × rows < 2^32.
template <class Family>
INLINE void count(const Family& family, COUNT_PARAMETERS) {
    constexpr int MOST = TEAM * KEYS, TAILS = MANY_TIES ? MOST : 0, WARP_WORDS = 32 * PITCH + TAILS + (PRECISIONS ? MOST + 1 : 0);
    const Classes classes(rows, anomalies, PRECISIONS);
    const int lane = lane_index(), warp = warp_index();
    const int first = (blockIdx.x * (blockDim.x / 32) + warp) * (32 / TEAM), teams = min(32 / TEAM, subsets - first);
    if (teams <= 0) return;
    float* warp_keys = shared_memory<float>() + warp * WARP_WORDS;
    u32 *tails = reinterpret_cast<u32*>(warp_keys + 32 * PITCH), *gaps = tails + TAILS;
    const u64 my_mask = masks[first + min(lane, teams - 1)];
    i64 my_count = 0;
    bool my_subset_is_open = false;

    for (int done = 0; done < classes.sorted; done += MOST) {
        const int held = min(MOST, classes.sorted - done), first_row = classes.sorted_first + done;
        sort_keys(family, first, teams, my_mask, first_row, held, warp_keys);
        for (int t = 0; t < teams; ++t) {
            const auto score = family(first + t, __shfl_sync(ALL_LANES, my_mask, t));
            Placer<decltype(score)> placer{score, shared_address(warp_keys + t * TEAM * PITCH), first_row, held, tails};
            if (MANY_TIES) placer.note_tails();
            i64 total = 0;
            bool fine;
            if constexpr (PRECISIONS) {
                fine = add_precisions(placer, rows, precision_unit, gaps, total);
            } else {
                u32 part = 0;
                const auto add = [&](Place place) { part += place.below + place.up_to; };
                fine = placer.template place_rows<false>(classes.probes_first, classes.probes_first + classes.probes, add);
                total = warp_sum(part);
            }
            if (lane == t) my_count += total, my_subset_is_open |= !fine;
        }
        __syncwarp();
    }
    if (lane >= teams) return;
    if (my_subset_is_open) queue[atomicAdd(queued, 1)] = first + lane;
    else counts[first + lane] = PRECISIONS ? my_count : classes.for_anomalies(my_count);
}

#else

// A block takes one subset at a time, from `queue` if there is one, and sorts in float64.
// Workspace: twice the smaller class, or twice all rows for precisions.
template <class Family>
INLINE void count(const Family& family, COUNT_PARAMETERS) {
    const Classes classes(rows, anomalies);
    const int size = precision_unit ? rows : classes.sorted, normals = rows - anomalies;
    double* room = workspace(scratch, 2 * size);
    for (int job = blockIdx.x; job < (queue ? *queued : subsets); job += gridDim.x) {
        const int subset = queue ? queue[job] : job;
        const auto score = family(subset, masks[subset]);
        const int first_row = precision_unit ? 0 : classes.sorted_first;
        for (int i = threadIdx.x; i < size; i += blockDim.x) room[i] = score(first_row + i);
        if (threadIdx.x == 0) counts[subset] = precision_unit ? 0 : classes.for_anomalies(0);
        i64 part = 0;
        if (precision_unit) {
            const double* odd = sort_block(room, room + rows, anomalies);
            const double* plain = sort_block(room + anomalies, room + rows + anomalies, normals);
            for (int i = threadIdx.x; i < anomalies; i += blockDim.x) {
                const int found = anomalies - count_below<false>(odd, anomalies, odd[i]);
                const int flagged = found + normals - count_below<false>(plain, normals, odd[i]);
                part += i64(rint(found * precision_unit / flagged));
            }
        } else {
            const double* sorted = sort_block(room, room + size, size);
            for (int i = threadIdx.x; i < classes.probes; i += blockDim.x) {
                const double x = score(classes.probes_first + i);
                const int below = count_below<false>(sorted, size, x);
                part += below + (below < size && sorted[below] == x ? count_below<true>(sorted, size, x) : below);
            }
            part = classes.anomalies_probe ? part : -part;
        }
        part = warp_reduce(part, [](i64 a, i64 b) { return a + b; });
        if (lane_index() == 0) atomicAdd(reinterpret_cast<u64*>(counts + subset), u64(part));
        __syncthreads();
    }
}

#endif
