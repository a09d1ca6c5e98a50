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

constexpr int PITCH = KEYS + 1;  // odd, so that the lanes' runs start in different banks
constexpr int MOST_SETTLED = 32;

#if PRECISIONS || MANY_TIES
#include "places.cuh"
#else

// One warp's probes into one subset's sorted float32 keys. A probe whose key is among them is settled by comparing its
// float64 score with all the sorted rows'. Lane i remembers the i-th score settled so, as ties come in large groups.
template <class Score>
struct Prober {
    const Score& score;
    int keys, first_row, held;  // `keys` is a byte offset into shared memory
    u32 count = 0;
    int settled = 0;
    double settled_score = 0;
    u32 settled_count = 0;

    static INLINE float key_at(int offset) { return *reinterpret_cast<float*>(shared_memory<char>() + offset); }

    // Probe with the rows from `start`, over 32 × (N − 1) and up to 32 × N of them; false if too many need settling.
    template <int N>
    INLINE bool probe(int start, int end) {
        double value[N];
        float key[N];
        int rows[N], at[N];
#pragma unroll
        for (int i = 0; i < N; ++i) rows[i] = start + lane_index() + 32 * i;
        rows[N - 1] = min(rows[N - 1], end - 1);
        score_rows(score, rows, value);
#pragma unroll
        for (int i = 0; i < N; ++i) key[i] = to_key(value[i]), at[i] = keys;
#pragma unroll
        for (int step = TEAM / 2; step; step /= 2) {
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (key_at(at[i] + 4 * (step * PITCH - 2)) < key[i]) at[i] += 4 * step * PITCH;
        }
#pragma unroll
        for (int size = KEYS; size > 1; size -= size / 2) {
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (key_at(at[i] + 4 * (size / 2 - 1)) < key[i]) at[i] += 4 * (size / 2);
        }
        u32 tied = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const float found = key_at(at[i]);
            const u32 bytes = at[i] - keys + (found < key[i] ? 4 : 0);
            const u32 gaps = __umulhi(at[i] - keys, (1u << 30) / PITCH + 1);
            const bool real = i < N - 1 || start + 32 * i + lane_index() < end;
            tied |= u32(real && found == key[i]) << i;
            count += real && found != key[i] ? bytes / 2 - 2 * gaps : 0;
        }
        for (u32 waiting; (waiting = __ballot_sync(ALL_LANES, tied));) {
            double mine = value[0];
#pragma unroll
            for (int i = 1; i < N; ++i) mine = tied >> i & 1 ? value[i] : mine;
            const double x = __shfl_sync(ALL_LANES, mine, highest_bit(waiting));
            u32 knowing = __ballot_sync(ALL_LANES, lane_index() < settled && settled_score == x);
            if (!knowing) {
                if (settled == MOST_SETTLED) return false;
                u32 part = 0;
#pragma unroll 2
                for (int row = lane_index(); row < held; row += 32) {
                    const double other = score(first_row + row);
                    part += (other < x) + (other <= x);
                }
                part = warp_sum(part);
                if (lane_index() == settled) settled_score = x, settled_count = part;
                knowing = 1u << settled++;
            }
            const u32 exact = __shfl_sync(ALL_LANES, settled_count, highest_bit(knowing));
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (tied >> i & 1 && value[i] == x) count += exact, tied ^= 1 << i;
        }
        return true;
    }
};

// A warp takes 32 / TEAM subsets. It scores and probes them one after the other, and sorts them side by side: TEAM
// lanes with KEYS keys each. A class larger than that is sorted and probed in chunks.
// Shared memory: 32 × PITCH floats per warp. Limit: 2 × TEAM × KEYS × rows < 2^32.
template <class Family>
INLINE void count(const Family& family, COUNT_PARAMETERS) {
    const Classes classes(rows, anomalies);
    const int lane = lane_index(), warp = warp_index();
    const int first = (blockIdx.x * (blockDim.x / 32) + warp) * (32 / TEAM), teams = min(32 / TEAM, subsets - first);
    if (teams <= 0) return;
    float* warp_keys = shared_memory<float>() + warp * 32 * PITCH;
    const u64 my_mask = masks[first + min(lane, teams - 1)];
    i64 my_count = 0;
    bool my_subset_is_open = false;

    for (int done = 0; done < classes.sorted; done += TEAM * KEYS) {
        const int held = min(TEAM * KEYS, classes.sorted - done), first_row = classes.sorted_first + done;
        for (int t = 0; t < teams; ++t) {
            const auto score = family(first + t, __shfl_sync(ALL_LANES, my_mask, t));
            float* keys = warp_keys + t * TEAM * PITCH;
            int i = 0;
#pragma unroll 1
            for (; i + 96 <= held; i += 96) {
                const int row = first_row + i + lane;
                double three[3];
                score_rows(score, {row, row + 32, row + 64}, three);
#pragma unroll
                for (int j = 0; j < 3; ++j) keys[i + lane + 32 * j] = to_key(three[j]);
            }
#pragma unroll 1
            for (i += lane; i < TEAM * KEYS; i += 32) keys[i] = to_key(i < held ? score(first_row + i) : infinity());
        }
        __syncwarp();
        float mine[KEYS];
        const float* unsorted = warp_keys + min(lane / TEAM, teams - 1) * TEAM * PITCH + lane % TEAM;
#pragma unroll
        for (int i = 0; i < KEYS; ++i) mine[i] = unsorted[i * TEAM];
        __syncwarp();
        sort_teams<TEAM>(mine);
#pragma unroll
        for (int i = 0; i < KEYS; ++i) warp_keys[lane * PITCH + i] = mine[i];
        __syncwarp();

        for (int t = 0; t < teams; ++t) {
            const auto score = family(first + t, __shfl_sync(ALL_LANES, my_mask, t));
            Prober<decltype(score)> prober{score, 4 * (32 * warp + t * TEAM) * PITCH, first_row, held};
            const int end = classes.probes_first + classes.probes;
            int row = classes.probes_first;
            bool fine = true;
#pragma unroll 1
            for (; fine && end - row > 64; row += 96) fine = prober.template probe<3>(row, end);
#pragma unroll 1
            for (; fine && row < end; row += 32) fine = prober.template probe<1>(row, end);
            const u32 total = warp_sum(prober.count);
            if (lane == t) my_count += total, my_subset_is_open |= !fine;
        }
        __syncwarp();
    }
    if (lane >= teams) return;
    if (my_subset_is_open) queue[atomicAdd(queued, 1)] = first + lane;
    else counts[first + lane] = classes.for_anomalies(my_count);
}

#endif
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
