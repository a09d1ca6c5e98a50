// The quick route of count.cuh for average precision and for many ties: sorted float32 keys of one class, and the places
// of other scores among them. It can count any AUC, but count.cuh keeps its own code for that as it was timed.
//
// A warp sorts 32 / TEAM subsets side by side: TEAM lanes with KEYS keys each. Rounding keeps the order, so only a score
// whose key is among the sorted ones is in doubt, and float64 settles that.

INLINE float key_at(u32 address) { return __uint_as_float(shared_word(address)); }

// How many lanes' runs, each with its one float of padding, lie before a byte offset into a subset's keys. It divides
// by 4 × PITCH, which is exact for offsets within 32 runs.
INLINE u32 runs_before(u32 bytes) { return __umulhi(bytes, (1u << 30) / PITCH + 1); }

// Score `held` rows from `first_row` for each of a warp's subsets, and leave their keys sorted in `warp_keys`.
template <class Family>
INLINE void sort_keys(const Family& family, int first, int teams, u64 my_mask, int first_row, int held, float* warp_keys) {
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

// How many of the sorted rows lie below a score, and how many up to it.
struct Place {
    int below, up_to;
};

// One warp finds the places of scores among one subset's sorted rows.
//
// A score in doubt is compared with all the sorted rows' scores. Ties come in large groups, so lane i remembers the i-th
// score that was settled so. With MANY_TIES, most doubts need none of that: `tails` holds the last bits of the float64
// score behind each distinct key, and the two together give the score.
template <class Score>
struct Placer {
    static constexpr u32 NO_TAIL = 0, MIXED = 2;  // no tail is even

    const Score& score;
    u32 keys;  // their address in shared memory
    int first_row, held;
    u32* tails;  // TEAM × KEYS of them
    int settled = 0;
    double settled_score = 0;
    u32 settled_place = 0;  // 16 bits each

    // Scores with the same normal key differ by less than 2^29 units in the last place, or by just that.
    static INLINE u32 tail_of(double score) { return u32(__double2loint(score)) << 2 | 1; }

    INLINE float key_of_place(int place) const { return key_at(keys + 4 * (place + place / KEYS)); }

    // Count the keys that are below each `key`, or up to it, and say whether the next one equals it.
    template <bool OR_EQUAL, int N>
    INLINE void search(const float (&key)[N], int (&count)[N], bool (&equal)[N]) const {
        const auto passes = [&](float other, int i) { return OR_EQUAL ? other <= key[i] : other < key[i]; };
        u32 at[N];
#pragma unroll
        for (int i = 0; i < N; ++i) at[i] = keys;
#pragma unroll
        for (int step = TEAM / 2; step; step /= 2) {
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (passes(key_at(at[i] + 4 * (step * PITCH - 2)), i)) at[i] += 4 * step * PITCH;
        }
#pragma unroll
        for (int size = KEYS; size > 1; size -= size / 2) {
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (passes(key_at(at[i] + 4 * (size / 2 - 1)), i)) at[i] += 4 * (size / 2);
        }
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const float found = key_at(at[i]);
            count[i] = (at[i] - keys) / 4 - runs_before(at[i] - keys) + passes(found, i);
            equal[i] = found == key[i];
        }
    }

    // Score 32 × N rows from `start`, of which the last 32 may reach past `end`, and search for their keys.
    template <int N>
    INLINE void locate(int start, int end, double (&value)[N], float (&key)[N], int (&below)[N], bool (&equal)[N]) const {
        int rows[N];
#pragma unroll
        for (int i = 0; i < N; ++i) rows[i] = start + lane_index() + 32 * i;
        rows[N - 1] = min(rows[N - 1], end - 1);
        score_rows(score, rows, value);
#pragma unroll
        for (int i = 0; i < N; ++i) key[i] = to_key(value[i]);
        search<false>(key, below, equal);
    }

    // Call step(start, N) for runs of 32 × N rows that cover `row` to `end`, until it returns false.
    template <class Step>
    static INLINE bool in_runs(int row, int end, Step step) {
        bool fine = true;
#pragma unroll 1
        for (; fine && end - row > 64; row += 96) fine = step(row, Constant<3>());
#pragma unroll 1
        for (; fine && row < end; row += 32) fine = step(row, Constant<1>());
        return fine;
    }

    // Put each key's tail at its first place.
    INLINE void note_tails() const {
        __syncwarp();
        for (int i = lane_index(); i < TEAM * KEYS; i += 32) tails[i] = NO_TAIL;
        __syncwarp();
        in_runs(first_row, first_row + held, [&](int start, auto n) {
            constexpr int N = decltype(n)::VALUE;
            double value[N];
            float key[N];
            int below[N];
            bool equal[N];
            locate(start, first_row + held, value, key, below, equal);
#pragma unroll
            for (int i = 0; i < N; ++i) {
                const u32 earlier = atomicCAS(tails + below[i], NO_TAIL, tail_of(value[i]));
                if (earlier != NO_TAIL && earlier != tail_of(value[i])) atomicExch(tails + below[i], MIXED);
            }
            return true;
        });
        __syncwarp();
    }

    // Settle the doubts that tails can, and take them out of `doubts`.
    template <int N>
    INLINE void compare_tails(const double (&value)[N], const float (&key)[N], Place (&places)[N], u32& doubts) const {
        int up_to[N];
        bool equal[N];
        search<true>(key, up_to, equal);
#pragma unroll
        for (int i = 0; i < N; ++i) {
            if (!(doubts >> i & 1)) continue;
            const u32 tail = tails[places[i].below];
            const int larger = tail_of(value[i]) - tail;  // in magnitude
            const bool is_normal = fabsf(key[i]) > 1e-37f && fabsf(key[i]) < 1e38f;
            if (!is_normal || !(tail & 1) || u32(larger) == 1u << 31) continue;
            if (!larger) places[i].up_to = up_to[i];
            else if ((larger > 0) == (key[i] > 0)) places[i] = {up_to[i], up_to[i]};
            doubts ^= 1 << i;
        }
    }

    INLINE bool settle(double x, Place& place) {
        u32 knowing = __ballot_sync(ALL_LANES, lane_index() < settled && settled_score == x);
        if (!knowing) {
            if (settled == MOST_SETTLED) return false;
            u32 part = 0;
#pragma unroll 2
            for (int row = lane_index(); row < held; row += 32) {
                const double other = score(first_row + row);
                part += u32(other < x) << 16 | u32(other <= x);
            }
            part = warp_sum(part);
            if (lane_index() == settled) settled_score = x, settled_place = part;
            knowing = 1u << settled++;
        }
        const u32 both = __shfl_sync(ALL_LANES, settled_place, highest_bit(knowing));
        place = {int(both >> 16), int(both & 0xffff)};
        return true;
    }

    // Call use(place) for each row from `first` to `end`. Returns false if too many need settling.
    // If they are the sorted rows THEMSELVES, only `below` is right.
    template <bool THEMSELVES, class Use>
    INLINE bool place_rows(int first, int end, Use use) {
        return in_runs(first, end, [&](int start, auto n) {
            constexpr int N = decltype(n)::VALUE;
            double value[N];
            float key[N];
            int below[N];
            bool equal[N];
            locate(start, end, value, key, below, equal);
            const auto is_real = [&](int i) { return i < N - 1 || start + 32 * i + lane_index() < end; };
            Place places[N];
            u32 doubts = 0;
#pragma unroll
            for (int i = 0; i < N; ++i) {
                places[i] = {below[i], below[i]};
                if (THEMSELVES) equal[i] = below[i] + 1 < held && key_of_place(below[i] + 1) == key[i];
                doubts |= u32(is_real(i) && equal[i]) << i;
            }
            if (MANY_TIES && __ballot_sync(ALL_LANES, doubts)) compare_tails(value, key, places, doubts);
            for (u32 waiting; (waiting = __ballot_sync(ALL_LANES, doubts));) {
                double mine = value[0];
#pragma unroll
                for (int i = 1; i < N; ++i) mine = doubts >> i & 1 ? value[i] : mine;
                const double x = __shfl_sync(ALL_LANES, mine, highest_bit(waiting));
                Place place;
                if (!settle(x, place)) return false;
#pragma unroll
                for (int i = 0; i < N; ++i)
                    if (doubts >> i & 1 && value[i] == x) places[i] = place, doubts ^= 1 << i;
            }
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (is_real(i)) use(places[i]);
            return true;
        });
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
