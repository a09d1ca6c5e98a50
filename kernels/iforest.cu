// Isolation forests in three steps. Twin: engine.cpu.iforest.
//
// A node tries the detectors in an order that is the same for all subsets, and splits on the first member that varies.
// So subsets have most of their nodes in common. `grow_trees` grows each node once for a whole cube: the 2^`free` masks
// that differ only in their lowest bits. `pick_trees` copies each subset's own trees out of that, and `walk_trees` sends
// the test rows down them.
#include "common.cuh"

constexpr int TREES = 100;

// A node to walk is one word: from the top, the slot of its left child, a cut, and its detector. Adding a test row's
// rank to the cut carries into the slot if the row goes right. A leaf is its own child, and has its path length in
// place of a cut. Ranks and path lengths are under 2^16, so that never carries.
constexpr int CUT_AT = 6, SLOT_AT = 23;
constexpr u32 DETECTOR = (1 << CUT_AT) - 1, LAST_CUT = (1 << (SLOT_AT - CUT_AT)) - 1;

// What `grow_trees` knows of a node. `word` and the children may be leaves; else a child is the index of its record.
// For a subset that lacks the detector, the record `otherwise` stands in.
constexpr u32 LEAF = 1u << 31;
struct __align__(16) Record {
    u32 word, left, right;
    unsigned short needs, otherwise;  // `needs` is the detector's bit, or 0 if the subsets that get here all hold it
};

// A picked tree is a list of pairs of slots, level by level. Pair 0 holds the root. The pairs of TOGETHER subsets are
// interleaved, so that the threads which write them fill whole sectors of memory.
constexpr int TOGETHER = 4;
INLINE i64 first_pair(i64 subset, int tree, int sampled) {
    return ((subset / TOGETHER * TREES + tree) * sampled) * TOGETHER + subset % TOGETHER;
}

constexpr int WORDS = DEPTH > 5 ? 1 << (DEPTH - 5) : 1;

// A node's share of the sampled rows.
struct Rows {
    u32 words[WORDS];

    INLINE int size() const {
        int size = 0;
#pragma unroll
        for (int w = 0; w < WORDS; ++w) size += __popc(words[w]);
        return size;
    }
};

// One detector in one sample: for each bit of a rank the rows that have it, then the values by rank.
struct Column {
    static constexpr int PITCH = (DEPTH * WORDS + (1 << DEPTH)) | 1;
    const u32* cells;

    INLINE float value(int rank) const { return __uint_as_float(cells[DEPTH * WORDS + rank]); }

    // From the top bit of the ranks down, keep the rows that have the wanted bit, if any has.
    INLINE void extremes(const Rows& rows, float& low, float& high) const {
        Rows for_low = rows, for_high = rows;
        int lowest = 0, highest = 0;
#pragma unroll
        for (int bit = DEPTH - 1; bit >= 0; --bit) {
            u32 plane[WORDS], clear = 0, set = 0;
#pragma unroll
            for (int w = 0; w < WORDS; ++w) {
                plane[w] = cells[bit * WORDS + w];
                clear |= for_low.words[w] & ~plane[w];
                set |= for_high.words[w] & plane[w];
            }
            const u32 low_flip = clear ? ~0u : 0, high_flip = set ? 0 : ~0u;
            lowest |= 1 << bit & ~low_flip;
            highest |= 1 << bit & ~high_flip;
#pragma unroll
            for (int w = 0; w < WORDS; ++w) {
                for_low.words[w] &= plane[w] ^ low_flip;
                for_high.words[w] &= plane[w] ^ high_flip;
            }
        }
        low = value(lowest), high = value(highest);
    }

    // The rows whose value is at most `threshold`: search for its rank, then compare from the lowest bit up.
    INLINE Rows up_to(const Rows& rows, float threshold) const {
        int rank = 0;
#pragma unroll
        for (int step = 1 << (DEPTH - 1); step; step /= 2)
            if (value(rank + step - 1) <= threshold) rank += step;
        Rows less = {};
#pragma unroll
        for (int bit = 0; bit < DEPTH; ++bit) {
            const u32 in_rank = 0 - (rank >> bit & 1);
#pragma unroll
            for (int w = 0; w < WORDS; ++w) {
                const u32 without = ~cells[bit * WORDS + w];
                less.words[w] = (without & in_rank) | (less.words[w] & (without | in_rank));
            }
        }
#pragma unroll
        for (int w = 0; w < WORDS; ++w) less.words[w] &= rows.words[w];
        return less;
    }
};

// A node that waits to be grown, for those of a cube's masks that hold the bits `held` and lack the bits `lacked`.
struct __align__(8) Open {
    Rows rows;
    unsigned short held, lacked;
    unsigned char cube, number, attempt;  // numbered as in a heap
};

// How many of the ascending `values` are at most `x`.
INLINE int count_up_to(const float* values, int size, float x) {
    int count = 0;
    for (; size > 1; size -= size / 2) count += __ldg(values + count + size / 2 - 1) <= x ? size / 2 : 0;
    return count + (__ldg(values + count) <= x);
}

// A block takes a group of `cubes` cubes (x) and one tree (y). Its threads grow the waiting nodes, round after round.
// Open node i becomes record i, and the first are the cubes' roots. If `capacity` of them are too few, `overflowed` is
// set and the trees are cut short. The first cube has `lead` masks before masks[0].
// In: columns[sample][detector][Column::PITCH], copied to shared memory unless SPILLS; `draws` and `paths` as in
//     procedures.forest.Forest; tested[detector][rows], ascending.
KERNEL __launch_bounds__(256) void grow_trees(const u32* columns, int samples, int width, int sampled, const u32* draws, const u32* paths, const float* tested, int rows, const u64* masks, int subsets, int lead, int free, int cubes, int capacity, u32* opened, u32* grown, int* overflowed) {
    __shared__ int used;
    const int tree = blockIdx.y, first_cube = blockIdx.x * cubes;
    const i64 arena = (i64(blockIdx.x) * TREES + tree) * capacity;
    Open* open = reinterpret_cast<Open*>(opened) + arena;
    Record* records = reinterpret_cast<Record*>(grown) + arena;
    draws += (tree << DEPTH) * width;
    columns += tree % samples * width * Column::PITCH;
    if (!SPILLS) {
        for (int i = threadIdx.x; i < width * Column::PITCH; i += blockDim.x) shared_memory<u32>()[i] = columns[i];
        columns = shared_memory<u32>();
    }
    const auto leaf = [=](u32 number, const Rows& rows) {
        return LEAF | __ldg(paths + highest_bit(number) * (sampled + 1) + rows.size()) << CUT_AT;
    };
    const auto put_off = [&](const Open& node) -> u32 {
        const int index = atomicAdd(&used, 1);
        if (index >= capacity) return *overflowed = 1, LEAF;
        open[index] = node;
        return index;
    };
    const auto child = [&](Open node, int side, const Rows& rows) {
        const u32 number = 2 * node.number + side;
        if (number >= 1 << DEPTH || rows.size() == 1) return leaf(number, rows);
        return put_off({rows, node.held, node.lacked, node.cube, (unsigned char)number, 0});
    };

    const auto grow = [&](Open node) -> Record {
        const u64 sure = masks[max(((first_cube + node.cube) << free) - lead, 0)] >> free << free | node.held;
        const u64 possible = sure | (((1u << free) - 1) & ~node.lacked);
        u32 draw;
        int detector;
        float low, high;
        do {
            do {
                if (node.attempt == width) return {leaf(node.number, node.rows)};
                draw = __ldg(draws + node.number * width + node.attempt++), detector = draw >> 24;
            } while (!(possible >> detector & 1));
            Column{columns + detector * Column::PITCH}.extremes(node.rows, low, high);
        } while (!(high > low + 1e-7f));
        float threshold = low + (draw & 0xffffff) * 0x1p-24f * (high - low);
        threshold = threshold < high ? threshold : low;

        Record record = {(LAST_CUT - count_up_to(tested + detector * rows, rows, threshold)) << CUT_AT | detector};
        if (!(sure >> detector & 1)) {
            Open without = node;
            without.lacked |= 1 << detector, node.held |= 1 << detector;
            const u32 otherwise = put_off(without);
            if (otherwise != LEAF) record.needs = 1 << detector, record.otherwise = otherwise;
        }
        Rows left = Column{columns + detector * Column::PITCH}.up_to(node.rows, threshold), right;
#pragma unroll
        for (int w = 0; w < WORDS; ++w) right.words[w] = node.rows.words[w] ^ left.words[w];
        record.left = child(node, 0, left), record.right = child(node, 1, right);
        return record;
    };

    int start = 0, end = min(cubes, ((lead + subsets - 1) >> free) + 1 - first_cube);
    for (int cube = threadIdx.x; cube < end; cube += blockDim.x) {
        Open root = {{}, 0, 0, (unsigned char)cube, 1, 0};
#pragma unroll
        for (int w = 0; w < WORDS; ++w)
            root.rows.words[w] = sampled >= 32 * (w + 1) ? ~0u : sampled > 32 * w ? (1u << (sampled - 32 * w)) - 1 : 0;
        open[cube] = root;
    }
    if (threadIdx.x == 0) used = end;
    while (start < end) {
        __syncthreads();
        for (int i = start + threadIdx.x; i < end; i += blockDim.x) records[i] = grow(open[i]);
        __syncthreads();
        start = end, end = min(used, capacity);
    }
}

// One thread per subset (x) and tree (y). Out: the pairs, and in sizes[subset][tree] how many.
KERNEL __launch_bounds__(128) void pick_trees(const u32* grown, int sampled, const u64* masks, int subsets, int lead, int free, int cubes, int capacity, u32* pairs, int* sizes) {
    const int subset = thread_index(), tree = blockIdx.y, cube = (lead + subset) >> free;
    if (subset >= subsets) return;
    const Record* records = reinterpret_cast<const Record*>(grown) + (i64(cube / cubes) * TREES + tree) * capacity;
    uint2* own = reinterpret_cast<uint2*>(pairs) + first_pair(subset, tree, sampled);
    const u32 lacked = ~masks[subset];
    unsigned short parents[1 << DEPTH];  // the record whose children each pair holds
    int size = 1;
    const auto pick = [&](u32 node, u32 slot) {
        if (!(node & LEAF)) {
            Record record = records[node];
            while (record.needs & lacked) record = records[node = record.otherwise];
            if (!(record.word & LEAF)) return parents[size] = node, record.word | 2u * size++ << SLOT_AT;
            node = record.word;
        }
        return (node ^ LEAF) | slot << SLOT_AT;
    };
    own[0] = make_uint2(pick(cube % cubes, 0), 0);
    for (int pair = 1; pair < size; ++pair) {
        const Record parent = records[parents[pair]];
        const u32 left = pick(parent.left, 2 * pair);
        own[TOGETHER * pair] = make_uint2(left, pick(parent.right, 2 * pair + 1));
    }
    sizes[subset * TREES + tree] = size;
}

// A block takes blockDim.x rows (x) and TOGETHER subsets at a time (y).
// In: ranks[detector][rows]: one more than the number of lower values among these rows.
// Out: scores[subset][row], `pitch` apart and from `first_row` on: minus the total path length.
// Shared memory: the rows' ranks, then `staged` trees of each subset, SLOTS words each.
constexpr int SLOTS = (2 << DEPTH) + 8;  // the 8 spread the subsets over the banks
KERNEL __launch_bounds__(512) void walk_trees(const u32* ranks, int width, int rows, int sampled, int staged, const u32* pairs, const int* sizes, int subsets, int first_row, int pitch, double* scores) {
    const int row = thread_index(), stride = 4 * blockDim.x;
    const char* mine = shared_memory<char>() + 4 * threadIdx.x;
    u32* slots = shared_memory<u32>() + width * blockDim.x;
    for (int detector = 0; detector < width; ++detector)
        shared_memory<u32>()[detector * blockDim.x + threadIdx.x] = ranks[detector * rows + min(row, rows - 1)] << CUT_AT;

    // Teams of threads copy one tree of one subset each. They fetch their first pairs while the trees before are walked.
    const int team = blockDim.x / staged / TOGETHER, place = threadIdx.x / TOGETHER % team;
    const int own_tree = threadIdx.x / TOGETHER / team, own_subset = threadIdx.x % TOGETHER;
    uint2* own_slots = reinterpret_cast<uint2*>(slots + (own_tree * TOGETHER + own_subset) * SLOTS);
    for (int first = blockIdx.y * TOGETHER; first < subsets; first += gridDim.y * TOGETHER) {
        const int subset = min(first + own_subset, subsets - 1);
        const auto size_of = [&](int tree) { return own_tree < staged && tree < TREES ? sizes[subset * TREES + tree] : 0; };
        const auto fetch = [&](int tree, int i, int size) {
            return i < size ? __ldg(reinterpret_cast<const uint2*>(pairs) + first_pair(subset, tree, sampled) + TOGETHER * i) : uint2{};
        };
        int size = size_of(own_tree), next_size = size_of(staged + own_tree);
        uint2 ahead[] = {fetch(own_tree, place, size), fetch(own_tree, place + team, size)};
        u32 totals[TOGETHER] = {};
        for (int done = 0; done < TREES; done += staged) {
            __syncthreads();
            for (int i = place; i < size; i += team) {
                own_slots[i] = ahead[0];
                ahead[0] = ahead[1], ahead[1] = fetch(done + own_tree, i + 2 * team, size);
            }
            const int next_tree = done + staged + own_tree;
            size = next_size, next_size = size_of(next_tree + staged);
            ahead[0] = fetch(next_tree, place, size), ahead[1] = fetch(next_tree, place + team, size);
            __syncthreads();
#pragma unroll 1
            for (int t = 0; t < min(staged, TREES - done); ++t) {
                const u32* trees = slots + t * TOGETHER * SLOTS;
                u32 nodes[TOGETHER];
#pragma unroll
                for (int i = 0; i < TOGETHER; ++i) nodes[i] = trees[i * SLOTS];
#pragma unroll
                for (int level = 0; level < DEPTH; ++level) {
#pragma unroll
                    for (int i = 0; i < TOGETHER; ++i) {
                        const u32 rank = *reinterpret_cast<const u32*>(mine + (nodes[i] & DETECTOR) * stride);
                        nodes[i] = trees[i * SLOTS + ((nodes[i] + rank) >> SLOT_AT)];
                    }
                }
#pragma unroll
                for (int i = 0; i < TOGETHER; ++i) totals[i] += nodes[i] & LAST_CUT << CUT_AT;
            }
        }
#pragma unroll
        for (int i = 0; i < TOGETHER; ++i)
            if (row < rows && first + i < subsets) scores[i64(first + i) * pitch + first_row + row] = -double(totals[i] >> CUT_AT);
    }
}
