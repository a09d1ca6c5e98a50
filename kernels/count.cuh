// From a family's scores to counts. The scores are computed here, on the chip, and never stored.
//
// A family is a function (subset index, mask) -> function (row) -> float64 score.
// Out: counts[subset]: 2 per pair the anomaly wins and 1 per tie; or, if `precision_unit` is not 0, the sum of the
//      anomalies' precisions in that unit. Integer sums make the result independent of thread order.
// KEYS > 0 compiles `count_by_keys`, which may leave subsets in `queue`; KEYS == 0 compiles `count_exactly`.
// Twin: engine.cpu.counting.
#pragma once
#include "sort.cuh"

#define COUNT_PARAMETERS const u64* masks, int subsets, int rows, int anomalies, int team, double precision_unit, int* queued, int* queue, double* scratch, i64* counts
#define COUNT_ARGUMENTS masks, subsets, rows, anomalies, team, precision_unit, queued, queue, scratch, counts
#define COUNT_KERNEL KERNEL __launch_bounds__(KEYS ? 128 : 512)

// The smaller class is sorted, and the other's rows probe it.
struct Classes {
    int sorted_first, sorted, probes_first, probes;
    bool anomalies_probe;

    INLINE Classes(int rows, int anomalies) {
        anomalies_probe = 2 * anomalies > rows;
        sorted = anomalies_probe ? rows - anomalies : anomalies;
        probes = rows - sorted;
        sorted_first = anomalies_probe ? anomalies : 0;
        probes_first = anomalies_probe ? 0 : anomalies;
    }

    INLINE i64 for_anomalies(i64 for_probes) const {
        return anomalies_probe ? for_probes : 2ll * sorted * probes - for_probes;
    }
};

#if KEYS

constexpr int PITCH = KEYS + 1;  // odd, so that the lanes' runs start in different banks
constexpr int MOST_SETTLED = 32;

// One warp's probes into one subset's sorted float32 keys. A probe whose key is among them is settled by comparing its
// float64 score with all the sorted rows'. Lane i remembers the i-th score settled so, as ties come in large groups.
template <class Score>
struct Prober {
    const Score& score;
    const float* keys;
    int team, first_row, held;
    u32 count = 0;
    int settled = 0;
    double settled_score = 0;
    u32 settled_count = 0;

    // Probe with up to 32 × N rows; false if too many need settling.
    template <int N>
    INLINE bool probe(int start, int end) {
        double value[N];
        float key[N];
        const float* at[N];
#pragma unroll
        for (int i = 0; i < N; ++i) {
            value[i] = score(min(start + 32 * i + lane_index(), end - 1));
            key[i] = float(value[i]);
            at[i] = keys;
        }
#pragma unroll
        for (int step = 16; step; step /= 2) {
            if (step >= team) continue;
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (at[i][step * PITCH - 2] < key[i]) at[i] += step * PITCH;
        }
#pragma unroll
        for (int size = KEYS; size > 1; size -= size / 2) {
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (at[i][size / 2 - 1] < key[i]) at[i] += size / 2;
        }
        u32 tied = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const float found = *at[i];
            const u32 offset = at[i] - keys;
            if (i < N - 1 || start + 32 * i + lane_index() < end) {
                if (found == key[i]) tied |= 1 << i;
                else count += 2 * (offset - offset / PITCH + (found < key[i]));
            }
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

// A warp takes 32 / team subsets. It scores and probes them one after the other, and sorts them side by side: `team`
// lanes with KEYS keys each. A class larger than that is sorted and probed in chunks.
// Shared memory: 32 × PITCH floats per warp. Limit: 2 × team × KEYS × rows < 2^32.
template <class Family>
INLINE void count(const Family& family, COUNT_PARAMETERS) {
    const Classes classes(rows, anomalies);
    const int lane = lane_index(), team_bits = highest_bit(u32(team));
    const int first = int(thread_index() / 32) << (5 - team_bits);
    const int teams = min(32 >> team_bits, subsets - first);
    if (teams <= 0) return;
    float* warp_keys = shared_memory<float>() + threadIdx.x / 32 * 32 * PITCH;
    const u64 my_mask = masks[first + min(lane, teams - 1)];
    i64 my_count = 0;
    bool my_subset_is_open = false;

    for (int done = 0; done < classes.sorted; done += team * KEYS) {
        const int held = min(team * KEYS, classes.sorted - done), first_row = classes.sorted_first + done;
        for (int t = 0; t < teams; ++t) {
            const auto score = family(first + t, __shfl_sync(ALL_LANES, my_mask, t));
            float* keys = warp_keys + t * team * PITCH;
#pragma unroll 2
            for (int i = lane; i < held; i += 32) keys[i] = float(score(first_row + i));
        }
        __syncwarp();
        float mine[KEYS];
        const int place = lane & (team - 1), filled = lane >> team_bits < teams ? held - place : 0;
        const float* unsorted = warp_keys + (lane - place) * PITCH + place;
#pragma unroll
        for (int i = 0; i < KEYS; ++i) mine[i] = i * team < filled ? unsorted[i * team] : float(infinity());
        __syncwarp();
        sort_teams(mine, team);
#pragma unroll
        for (int i = 0; i < KEYS; ++i) warp_keys[lane * PITCH + i] = mine[i];
        __syncwarp();

        for (int t = 0; t < teams; ++t) {
            const auto score = family(first + t, __shfl_sync(ALL_LANES, my_mask, t));
            Prober<decltype(score)> prober{score, warp_keys + t * team * PITCH, team, first_row, held};
            const int end = classes.probes_first + classes.probes;
            int row = classes.probes_first;
            bool fine = true;
            for (; fine && end - row > 64; row += 96) fine = prober.template probe<3>(row, end);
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
