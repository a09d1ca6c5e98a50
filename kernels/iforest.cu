// Isolation forests: `grow_trees` writes them, `walk_trees` sends the test rows down. Twin: engine.cpu.iforest.
//
// A tree is stored as one record per node that was tried for a split, in that order, and sizes[subset][tree] says how
// many. Record i is x: the float32 threshold, or a leaf if no feature varies; y: 16 bits each for the node's slot and
// its feature's byte offset in a tile of rows; z and w: the children, in slots 2i + 2 and 2i + 3, if they are leaves,
// else 0. A leaf is a NaN that carries the path length. The records of four subsets are interleaved, so that the
// threads which grow them fill whole sectors of memory.
#include "common.cuh"

constexpr int TREES = 100, TOGETHER = 4, PATH_BITS = 18;
constexpr u32 LEAF = 0x7f800000;

// Where a tree's first record lies; the next ones follow every INTERLEAVED.
constexpr int INTERLEAVED = 4;
INLINE i64 first_record(i64 subset, int tree, int sampled) {
    return ((subset / INTERLEAVED * TREES + tree) * sampled) * INTERLEAVED + subset % INTERLEAVED;
}

INLINE u64 mix(u64 state) {
    state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9ull;
    state = (state ^ state >> 27) * 0x94D049BB133111EBull;
    return state ^ state >> 31;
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

// One thread per subset (x) and tree (y), depth first. Every turn of the loop tries one feature at one node, so the
// threads of a warp stay in step. In: columns[sample][detector][Column::PITCH], copied to shared memory unless SPILLS.
KERNEL __launch_bounds__(128) void grow_trees(const u32* columns, int samples, int width, int sampled,
                                              const u32* remaining_path, const u64* keys, int tile, const u64* masks,
                                              int subsets, uint4* trees, int* sizes) {
    const int tree = blockIdx.y;
    columns += tree % samples * width * Column::PITCH;
    if (!SPILLS) {
        for (int i = threadIdx.x; i < width * Column::PITCH; i += blockDim.x) shared_memory<u32>()[i] = columns[i];
        __syncthreads();
        columns = shared_memory<u32>();
    }
    const i64 subset = thread_index();
    if (subset >= subsets) return;
    const u64 mask = masks[subset];
    const int members = __popcll(mask);
    u64 key = tree;
    for (u64 rest = mask; rest; rest &= rest - 1) key += keys[lowest_bit(rest)];
    key = mix(key);

    uint4* records = trees + first_record(subset, tree, sampled);
    const auto leaf = [=](u32 number, int size) {
        return LEAF | ((highest_bit(number) << PATH_BITS) + __ldg(remaining_path + size));
    };
    struct Open {
        Rows rows;
        unsigned short number, slot;  // numbered as in a heap
    } node = {{}, 1, 0}, stack[DEPTH];
#pragma unroll
    for (int w = 0; w < WORDS; ++w)
        node.rows.words[w] = sampled >= 32 * (w + 1) ? ~0u : sampled > 32 * w ? (1u << (sampled - 32 * w)) - 1 : 0;

    u64 untried = mask;
    int used = 0, waiting = 0, attempt = 0;
    for (;;) {
        const u64 random = mix(key + (node.number * 64 + attempt));
        const int detector = nth_bit(untried, __umulhi(random >> 32, members - attempt));
        const Column column{columns + detector * Column::PITCH};
        float low, high;
        column.extremes(node.rows, low, high);
        bool descends = false;
        uint4 record = {0, u32(node.slot) << 16 | detector * tile * 4, 0, 0};
        if (high > low + 1e-7f) {
            float threshold = low + (random & 0xffffff) * 0x1p-24f * (high - low);
            threshold = threshold < high ? threshold : low;
            record.x = __float_as_uint(threshold);
            Open left = {column.up_to(node.rows, threshold)}, right;
#pragma unroll
            for (int w = 0; w < WORDS; ++w) right.rows.words[w] = node.rows.words[w] ^ left.rows.words[w];
            left.number = 2 * node.number, right.number = 2 * node.number + 1;
            left.slot = 2 * used + 2, right.slot = 2 * used + 3;
            const int left_size = left.rows.size(), right_size = right.rows.size();
            const bool room = left.number < 1 << DEPTH, left_opens = room && left_size > 1, right_opens = room && right_size > 1;
            if (!left_opens) record.z = leaf(left.number, left_size);
            if (!right_opens) record.w = leaf(right.number, right_size);
            if (left_opens && right_opens) stack[waiting++] = right;
            descends = left_opens || right_opens;
            node = left_opens ? left : right;
        } else if (++attempt < members) {
            untried ^= 1ull << detector;
            continue;
        } else {
            record.x = leaf(node.number, node.rows.size());
        }
        records[INTERLEAVED * used++] = record;
        if (!descends) {
            if (!waiting) break;
            node = stack[--waiting];
        }
        untried = mask, attempt = 0;
    }
    sizes[subset * TREES + tree] = used;
}

// A block takes blockDim.x rows (the `tile` above) and every gridDim.y-th subset. Out: scores[subset][row], minus the
// total path length. Shared memory: the tile's values, then `staged` trees, a multiple of TOGETHER. There a node is
// x: its threshold or leaf; y: the byte offsets of its first child, among the TOGETHER trees walked at once, and of its
// feature. A leaf is its own child and no value exceeds NaN, so a row that reaches it stays.
KERNEL __launch_bounds__(512) void walk_trees(const float* values, int width, int rows, int sampled, int staged,
                                              const uint4* trees, const int* sizes, int subsets, double* scores) {
    const int row = thread_index(), capacity = 2 * sampled;
    char* mine = shared_memory<char>() + 4 * threadIdx.x;
    uint2* nodes = reinterpret_cast<uint2*>(shared_memory<float>() + width * blockDim.x);
    for (int detector = 0; detector < width; ++detector)
        shared_memory<float>()[detector * blockDim.x + threadIdx.x] = values[detector * rows + min(row, rows - 1)];

    // The threads are dealt out to the staged trees. Each fetches its first record while the trees before are walked.
    const int team = blockDim.x / staged, own = threadIdx.x / team, place = threadIdx.x % team;
    const auto put = [&](int slot, u32 x, int child, u32 feature) {
        nodes[own * capacity + slot] = make_uint2(x, u32(own % TOGETHER * capacity + child) * 8 << 16 | feature);
    };
    for (i64 subset = blockIdx.y; subset < subsets; subset += gridDim.y) {
        const auto size_of = [&](int tree) { return own < staged && tree < TREES ? sizes[subset * TREES + tree] : 0; };
        const auto fetch = [&](int tree, int i, int size) {
            return i < size ? __ldg(trees + first_record(subset, tree, sampled) + INTERLEAVED * i) : uint4{};
        };
        int size = size_of(own), next_size = size_of(staged + own);
        uint4 record = fetch(own, place, size);
        u32 total = 0;
        for (int first = 0; first < TREES; first += staged) {
            const int count = min(staged, TREES - first);
            __syncthreads();
            for (int i = place; i < size; i += team) {
                const uint4 following = fetch(first + own, i + team, size);
                const int slot = record.y >> 16, left = 2 * i + 2;
                put(slot, record.x, (record.x & LEAF) == LEAF ? slot : left, record.y & 0xffff);
                if (record.z) put(left, record.z, left, 0);
                if (record.w) put(left + 1, record.w, left + 1, 0);
                record = following;
            }
            size = next_size, next_size = size_of(first + 2 * staged + own);
            record = fetch(first + staged + own, place, size);
            __syncthreads();
            for (int t = 0; t < count; t += TOGETHER) {
                const char* group = reinterpret_cast<const char*>(nodes + t * capacity);
                u32 at[TOGETHER];
#pragma unroll
                for (int i = 0; i < TOGETHER; ++i) at[i] = i * capacity * 8;
#pragma unroll
                for (int level = 0; level < DEPTH; ++level) {
#pragma unroll
                    for (int i = 0; i < TOGETHER; ++i) {
                        const uint2 node = *reinterpret_cast<const uint2*>(group + at[i]);
                        at[i] = node.y >> 16;
                        if (*reinterpret_cast<const float*>(mine + (node.y & 0xffff)) > __uint_as_float(node.x)) at[i] += 8;
                    }
                }
#pragma unroll
                for (int i = 0; i < TOGETHER; ++i) total += *reinterpret_cast<const u32*>(group + at[i]) - LEAF;
            }
        }
        if (row < rows) scores[subset * rows + row] = -double(total);
    }
}
