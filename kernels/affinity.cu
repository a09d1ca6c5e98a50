// The weights of affinity: 1 over the size of the member's cluster. Twin: engine.cpu.affinity.
//
// A block packs as many subsets side by side as it has threads for their members. A thread owns its member's row of the
// responsibilities and its column of the availabilities, and the two meet in shared memory.
// CAPACITY is at least `width`. Launch: THREADS threads. Workspace: 2 × CAPACITY × (THREADS + 1) doubles.
#include "common.cuh"

constexpr int THREADS = CAPACITY <= 32 ? 32 : 64;
constexpr int PITCH = THREADS + 1;  // odd, so that rows and columns are both free of bank conflicts

// One subset's k × k numbers. Each row belongs to one thread.
struct Square {
    double* cells;

    INLINE double& operator()(int i, int j) const { return cells[j * PITCH + i]; }
};

// Where a thread's subset starts among the threads, and its own place in it. A spare thread has k = 0.
struct Member {
    int first, k, i;
};

// Each thread's answer, as a bit set of the subset's members.
INLINE u64 poll_members(const Member& me, bool answer) {
    u64 all = __ballot_sync(ALL_LANES, answer);
    if (THREADS > 32) {
        __shared__ u32 halves[2];
        __syncthreads();
        if (lane_index() == 0) halves[threadIdx.x / 32] = all;
        __syncthreads();
        all = u64(halves[1]) << 32 | halves[0];
    }
    return me.k ? all >> me.first & ~0ull >> (64 - me.k) : 0;
}

// The median of a subset's similarities. The lower middle one lies from `low` to `high`, and `next` follows `high`.
// Each turn counts those up to a pivot in between, and moves one end to the nearest similarity on its side.
INLINE double median(const Member& me, const double (&row)[CAPACITY], Square shared) {
    const int rank = (me.k * me.k + 1) / 2;
    double low = -infinity(), high = 0, next = 0, pivot = -infinity();  // no similarity is over 0
    bool next_is_equal = true;
    for (bool open = me.k; __syncthreads_or(open);) {
        double under = -infinity(), over = infinity();
        int count = 0;
        if (open) {
            count_to<CAPACITY>(me.k, [&](int j) {
                if (row[j] <= pivot) ++count, under = greater(under, row[j]);
                else over = lesser(over, row[j]);
            });
            shared(me.i, 0) = count, shared(me.i, 1) = under, shared(me.i, 2) = over;
        }
        __syncthreads();
        if (!open) continue;
        double total = 0;
#pragma unroll 1
        for (int i = 0; i < me.k; ++i) total += shared(i, 0), under = greater(under, shared(i, 1)), over = lesser(over, shared(i, 2));
        if (total >= rank) high = under, next = over, next_is_equal = total > rank;
        else low = over;
        open = low < high && total != rank;
        pivot = 0.5 * (low + high) < high ? 0.5 * (low + high) : low;
    }
    return (high + (me.k % 2 || next_is_equal ? high : next)) / 2;
}

// Pass messages until the set of exemplars is stable, and return it. x + |x| is twice max(x, 0), without any rounding.
INLINE u64 propagate(const Member& me, const double (&s)[CAPACITY], double preference, Square messages) {
    double r[CAPACITY], a[CAPACITY], own_r = 0, own_a = 0;
    count_to<CAPACITY>(me.k, [&](int j) { r[j] = a[j] = messages(me.i, j) = 0; });
    u64 exemplars = 0;
    bool open = me.k > 2;
    for (int round = 0, stable = 0; round < 200 && __syncthreads_or(open); ++round) {
        if (open) {
            double first = -infinity(), second = first;
            int leader = 0;
            count_to<CAPACITY>(me.k, [&](int j) {
                const double value = messages(me.i, j) + s[j];
                const bool leads = value > first;
                second = leads ? first : greater(second, value);
                first = leads ? value : first, leader = leads ? j : leader;
            });
            count_to<CAPACITY>(me.k, [&](int j) {
                r[j] = 0.5 * (r[j] + (s[j] - (j == leader ? second : first)));
                messages(me.i, j) = r[j] + fabs(r[j]);
            });
            own_r = 0.5 * (own_r + (preference - (me.i == leader ? second : first)));
            messages(me.i, me.i) = 2 * own_r;
        }
        __syncthreads();
        if (open) {
            double twice_support = 0;
            count_to<CAPACITY>(me.k, [&](int i) { twice_support += messages(i, me.i); });
            count_to<CAPACITY>(me.k, [&](int i) {
                const double excess = messages(i, me.i) - twice_support;
                messages(i, me.i) = a[i] = 0.5 * fma(-0.25, excess + fabs(excess), a[i]);
            });
            messages(me.i, me.i) = own_a = 0.5 * (own_a - (own_r - 0.5 * twice_support));
        }
        const u64 found = poll_members(me, own_a + own_r > 0);
        if (!open) continue;
        stable = found == exemplars ? stable + 1 : 1;
        exemplars = found;
        open = !(round >= 15 && stable >= 15 && exemplars);
    }
    return exemplars;
}

// Put each member's nearest exemplar into `clusters`; the first member, if there is none.
INLINE void assign(const Member& me, Square s, u64 exemplars, double* clusters) {
    int cluster = exemplars ? me.i : 0;
    double best = -infinity();
    for (u64 rest = exemplars >> me.i & 1 ? 0 : exemplars; rest; rest &= rest - 1)
        if (s(me.i, lowest_bit(rest)) > best) best = s(me.i, lowest_bit(rest)), cluster = lowest_bit(rest);
    __syncthreads();
    if (me.k) clusters[me.i] = cluster;
    __syncthreads();
}

// The member of each cluster that is most similar to the others; the first of several.
INLINE u64 centres(const Member& me, Square s, const double* clusters, double* totals) {
    double total = 0;
    for (int i = 0; i < me.k; ++i) total += clusters[i] == clusters[me.i] ? s(i, me.i) : 0;
    if (me.k) totals[me.i] = total;
    __syncthreads();
    bool best = true;
    for (int i = 0; i < me.k; ++i) best &= clusters[i] != clusters[me.i] || (i < me.i ? totals[i] < total : totals[i] <= total);
    return poll_members(me, best);
}

// A block takes `run` subsets in a row.
KERNEL __launch_bounds__(THREADS) void affinity_weights(const double* similarity, int width, const u64* masks, int subsets, int run, double* scratch, double* weights) {
    double* room = SPILLS ? workspace(scratch, 2 * CAPACITY * PITCH) : shared_memory<double>();
    const int end = min(int(blockIdx.x + 1) * run, subsets);
    for (int next = blockIdx.x * run; next < end;) {
        Member me = {};
        int subset = next;
        for (int used = 0; next < end && used + __popcll(masks[next]) <= THREADS; used += __popcll(masks[next++]))
            if (u32(threadIdx.x - used) < __popcll(masks[next])) me = {used, __popcll(masks[next]), int(threadIdx.x) - used}, subset = next;
        const Square s{room + me.first}, messages{room + CAPACITY * PITCH + me.first};
        const int detector = nth_bit(masks[subset], me.i);

        double row[CAPACITY];
        u64 rest = masks[subset];
        count_to<CAPACITY>(me.k, [&](int j) {
            row[j] = __ldg(similarity + detector * width + lowest_bit(rest)) * (1 + 1e-12 * j);
            rest &= rest - 1;
        });
        const double preference = median(me, row, messages);
        count_to<CAPACITY>(me.k, [&](int j) { s(me.i, j) = row[j] = j == me.i ? preference : row[j]; });

        const u64 exemplars = propagate(me, row, preference, messages);
        double *clusters = &messages(0, 0), *totals = &messages(0, 1);
        assign(me, s, exemplars, clusters);
        const u64 refined = centres(me, s, clusters, totals);
        assign(me, s, exemplars ? refined : 0, clusters);
        int size = 0;
        for (int i = 0; i < me.k; ++i) size += clusters[i] == clusters[me.i];
        if (me.k) weights[i64(subset) * width + detector] = 1.0 / size;
    }
}
