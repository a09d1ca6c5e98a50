// The quick route of count.cuh for average precision.
//
// The anomalies are sorted as float32 keys, as for AUC. Each normal row then finds how many anomalies it reaches, and
// adds 1 to that gap's counter. Summed from the top, the counters give the normal rows at or above each anomaly.
// Equal keys are settled in float64, and a subset with too many of them goes to `queue`.
// Shared memory: 32 × PITCH floats per warp, and after all those TEAM × KEYS + 1 counters per warp.
// Limit: at most TEAM × KEYS anomalies.
// `locate` and `sort_keys` have twins in the AUC route, whose machine code changes if it calls these.

INLINE float key_at(int offset) { return *reinterpret_cast<float*>(shared_memory<char>() + offset); }

// How many lanes' runs, each with its one float of padding, lie before a byte offset into a subset's keys. It divides
// by 4 × PITCH, which is exact for offsets within 32 runs.
INLINE u32 runs_before(u32 bytes) { return __umulhi(bytes, (1u << 30) / PITCH + 1); }

// Move each byte offset `at` from the start of a subset's keys to the first that is not below `key`, or to the last
// of its run.
template <int N>
INLINE void locate(const float (&key)[N], int (&at)[N]) {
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
}

// Score `held` rows from `first_row` for each of a warp's subsets, and leave their keys sorted in `warp_keys`.
template <class Family>
INLINE void sort_keys(const Family& family, int first, int teams, u64 my_mask, int first_row, int held,
                      float* warp_keys) {
    const int lane = lane_index();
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
}

// Finds the places of scores among one subset's anomalies. Lane i remembers the i-th score that had to be settled.
template <class Score>
struct Placer {
    const Score& score;
    int keys, anomalies;  // `keys` is a byte offset into shared memory
    int settled = 0;
    double settled_score = 0;
    u32 settled_counts = 0;  // 16 bits each: the anomalies below that score, and those up to it

    INLINE float key_of_place(int place) const { return key_at(keys + 4 * (place + place / KEYS)); }

    // Call use(place) for each of 32 × N rows from `start` and before `end`. A normal row's place is the number of
    // anomalies up to its score, and an anomaly's the number below it. Returns false if too many need settling.
    template <bool ANOMALIES, int N, class Use>
    INLINE bool place(int start, int end, Use use) {
        double value[N];
        float key[N];
        int rows[N], at[N];
#pragma unroll
        for (int i = 0; i < N; ++i) rows[i] = min(start + lane_index() + 32 * i, end - 1);
        score_rows(score, rows, value);
#pragma unroll
        for (int i = 0; i < N; ++i) key[i] = to_key(value[i]), at[i] = keys;
        locate(key, at);
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const float found = key_at(at[i]);
            const bool real = start + lane_index() + 32 * i < end;
            int place = (at[i] - keys) / 4 - runs_before(at[i] - keys) + (found < key[i]);
            // An anomaly always finds its own key, so only a second one makes a tie.
            bool tied = ANOMALIES ? place + 1 < anomalies && key_of_place(place + 1) == key[i] : found == key[i];
            tied &= real;
            for (u32 waiting; (waiting = __ballot_sync(ALL_LANES, tied));) {
                const double x = __shfl_sync(ALL_LANES, value[i], highest_bit(waiting));
                u32 counts;
                if (!settle(x, counts)) return false;
                if (tied && value[i] == x) place = ANOMALIES ? counts >> 16 : counts & 0xffff, tied = false;
            }
            if (real) use(place);
        }
        return true;
    }

    INLINE bool settle(double x, u32& counts) {
        u32 knowing = __ballot_sync(ALL_LANES, lane_index() < settled && settled_score == x);
        if (!knowing) {
            if (settled == MOST_SETTLED) return false;
            u32 part = 0;
#pragma unroll 1
            for (int row = lane_index(); row < anomalies; row += 32) {
                const double other = score(row);
                part += u32(other < x) << 16 | u32(other <= x);
            }
            part = warp_sum(part);
            if (lane_index() == settled) settled_score = x, settled_counts = part;
            knowing = 1u << settled++;
        }
        counts = __shfl_sync(ALL_LANES, settled_counts, highest_bit(knowing));
        return true;
    }
};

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

template <class Family>
INLINE void count(const Family& family, COUNT_PARAMETERS) {
    const int lane = lane_index(), warp = warp_index(), warps = blockDim.x / 32;
    const int first = (blockIdx.x * warps + warp) * (32 / TEAM), teams = min(32 / TEAM, subsets - first);
    if (teams <= 0) return;
    u32* gaps = shared_memory<u32>() + warps * 32 * PITCH + warp * (TEAM * KEYS + 1);
    const u64 my_mask = masks[first + min(lane, teams - 1)];
    sort_keys(family, first, teams, my_mask, 0, anomalies, shared_memory<float>() + warp * 32 * PITCH);

    for (int t = 0; t < teams; ++t) {
        const auto score = family(first + t, __shfl_sync(ALL_LANES, my_mask, t));
        Placer<decltype(score)> placer{score, 4 * (32 * warp + t * TEAM) * PITCH, anomalies};
        for (int i = lane; i <= anomalies; i += 32) gaps[i] = 0;
        __syncwarp();
        bool fine = true;
        int row = anomalies;
        const auto add_normal = [&](int place) { atomicAdd(gaps + place, 1u); };
#pragma unroll 1
        for (; fine && rows - row > 64; row += 96) fine = placer.template place<false, 3>(row, rows, add_normal);
#pragma unroll 1
        for (; fine && row < rows; row += 32) fine = placer.template place<false, 1>(row, rows, add_normal);
        __syncwarp();
        sum_from_the_top(gaps, anomalies + 1);
        __syncwarp();

        i64 total = 0;
        const auto add_anomaly = [&](int below) {
            const int found = anomalies - below;
            total += i64(rint(found * precision_unit / (found + int(gaps[below]))));
        };
        bool keys_repeat = false;
        for (int i = lane; i + 1 < anomalies; i += 32)
            keys_repeat |= placer.key_of_place(i) == placer.key_of_place(i + 1);
        if (__ballot_sync(ALL_LANES, keys_repeat)) {
#pragma unroll 1
            for (row = 0; fine && row < anomalies; row += 32)
                fine = placer.template place<true, 1>(row, anomalies, add_anomaly);
        } else {
            for (int i = lane; i < anomalies; i += 32) add_anomaly(i);
        }
        total = warp_reduce(total, [](i64 a, i64 b) { return a + b; });
        if (lane == 0 && fine) counts[first + t] = total;
        if (lane == 0 && !fine) queue[atomicAdd(queued, 1)] = first + t;
        __syncwarp();
    }
}
