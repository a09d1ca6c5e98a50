// The weights of affinity: 1 over the size of the member's cluster.
// A block of one warp takes one subset at a time. A lane owns a row of the messages, then a column.
// Workspace: 3 × width × (width | 1) doubles. Twin: engine.cpu.affinity.
#include "common.cuh"

struct Square {
    double* cells;
    int pitch;  // odd, so that rows and columns are both free of bank conflicts

    INLINE double& operator()(int i, int j) const { return cells[i * pitch + j]; }
};

INLINE double median(const double* values, int size) {
    double lower = -infinity(), upper = lower;
    for (int i = lane_index(); i < size; i += 32) {
        const double value = values[i];
        int at_least = 0;
        for (int j = 0; j < size; ++j) count_if_at_most(at_least, value, values[j]);
        const int below = size - at_least;
        if (below <= (size - 1) / 2) lower = greater(lower, value);
        if (below <= size / 2) upper = greater(upper, value);
    }
    const auto larger = [](double a, double b) { return greater(a, b); };
    return (warp_reduce(lower, larger) + warp_reduce(upper, larger)) / 2;
}

// Pass availabilities `a` and responsibilities `r` until the set of exemplars is stable, and return it.
INLINE u64 propagate(Square s, Square a, Square r, int k) {
    for (int i = lane_index(); i < k * s.pitch; i += 32) a.cells[i] = r.cells[i] = 0;
    u64 exemplars = 0;
    for (int round = 0, stable = 0; round < 200; ++round) {
        __syncwarp();
        for (int i = lane_index(); i < k; i += 32) {
            double first = -infinity(), second = first;
            int leader = 0;
            for (int j = 0; j < k; ++j) {
                const double value = a(i, j) + s(i, j);
                if (value > first) second = first, first = value, leader = j;
                else second = greater(second, value);
            }
            const double own = 0.5 * (r(i, leader) + (s(i, leader) - second));
            for (int j = 0; j < k; ++j) r(i, j) = 0.5 * (r(i, j) + (s(i, j) - first));
            r(i, leader) = own;
        }
        __syncwarp();
        const u64 found = poll(k, [&](int j) {
            double support = 0;
            for (int i = 0; i < k; ++i) support += (i == j) | (r(i, j) > 0) ? r(i, j) : 0;
            const double own = 0.5 * (a(j, j) - (r(j, j) - support));
            for (int i = 0; i < k; ++i) a(i, j) = 0.5 * (a(i, j) - greater(greater(r(i, j), 0) - support, 0));
            a(j, j) = own;
            return own + r(j, j) > 0;
        });
        stable = found == exemplars ? stable + 1 : 1;
        exemplars = found;
        if (round >= 15 && stable >= 15 && exemplars) break;
    }
    return exemplars;
}

INLINE void assign(Square s, int k, u64 exemplars, double* cluster) {
    __syncwarp();
    for (int i = lane_index(); i < k; i += 32) {
        double best = -infinity();
        cluster[i] = exemplars ? i : 0;
        for (u64 rest = exemplars >> i & 1 ? 0 : exemplars; rest; rest &= rest - 1)
            if (s(i, lowest_bit(rest)) > best) best = s(i, lowest_bit(rest)), cluster[i] = lowest_bit(rest);
    }
    __syncwarp();
}

// The member of each cluster that is most similar to the others; the first of several.
INLINE u64 centres(Square s, int k, const double* cluster, double* total) {
    for (int j = lane_index(); j < k; j += 32) {
        total[j] = 0;
        for (int i = 0; i < k; ++i) total[j] += cluster[i] == cluster[j] ? s(i, j) : 0;
    }
    __syncwarp();
    return poll(k, [&](int j) {
        bool best = true;
        for (int i = 0; i < k; ++i)
            best &= cluster[i] != cluster[j] || (i < j ? total[i] < total[j] : total[i] <= total[j]);
        return best;
    });
}

KERNEL void affinity_weights(const double* similarity, int width, const u64* masks, int subsets, double* scratch,
                             double* weights) {
    double* room = SPILLS ? workspace(scratch, 3 * width * (width | 1)) : shared_memory<double>();
    for (i64 subset = blockIdx.x; subset < subsets; subset += gridDim.x) {
        const u64 mask = masks[subset];
        const int k = __popcll(mask), pitch = k | 1;
        const Square s{room, pitch}, a{room + k * pitch, pitch}, r{room + 2 * k * pitch, pitch};
        for (int j = lane_index(); j < k; j += 32) {
            const double* column = similarity + nth_bit(mask, j);
            u64 rest = mask;
            for (int i = 0; i < k; ++i, rest &= rest - 1)
                s(i, j) = a.cells[i * k + j] = column[lowest_bit(rest) * width] * (1 + 1e-12 * j);
        }
        __syncwarp();
        const double preference = median(a.cells, k * k);
        __syncwarp();
        for (int i = lane_index(); i < k; i += 32) s(i, i) = preference;

        const u64 exemplars = k > 2 ? propagate(s, a, r, k) : 0;
        double* cluster = a.cells;
        assign(s, k, exemplars, cluster);
        if (exemplars) assign(s, k, centres(s, k, cluster, r.cells), cluster);
        for (int j = lane_index(); j < k; j += 32) {
            int size = 0;
            for (int i = 0; i < k; ++i) size += cluster[i] == cluster[j];
            weights[subset * width + nth_bit(mask, j)] = 1.0 / size;
        }
        __syncwarp();
    }
}
