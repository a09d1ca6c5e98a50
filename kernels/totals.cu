// From counts[procedure][subset] to engine.summary.Totals. Twin: engine.cpu.totals.
//
// The blocks of row blockIdx.y share one procedure's subsets, a TILE at a time. Each sum is over some of the tile's
// subsets, which are a bit set, and is made by one thread.
// Out: sums[procedure], added to: by_size, detectors, pairs, histogram, as in Totals. Sums of counts are exact below 2^53.
//      best_counts and best_masks[procedure][block]: the block's TOP best counted subsets, then its best per size.
// Workspace: the size of one procedure's sums. The field numbers, TOP and HISTOGRAM_BINS come from the launcher.
#include "common.cuh"

constexpr int TILE = 128, WORDS = TILE / 32, NIBBLES = TILE / 4;

struct __align__(16) Entry {
    u64 mask;
    double count;

    INLINE bool beats(const Entry& other) const {
        if (count != other.count) return count > other.count;
        return __popcll(mask) != __popcll(other.mask) ? __popcll(mask) < __popcll(other.mask) : mask < other.mask;
    }
};

INLINE double log_error(double value) { return log(1 - value + ERROR_FLOOR); }

// Some of a tile's subsets.
struct __align__(16) Some {
    u32 words[WORDS];

    INLINE Some operator&(Some other) const {
#pragma unroll
        for (int w = 0; w < WORDS; ++w) other.words[w] &= words[w];
        return other;
    }

    INLINE bool has(int i) const { return words[i / 32] >> i % 32 & 1; }

    template <class Use>
    INLINE void for_each(Use use) const {
#pragma unroll 1
        for (int w = 0; w < WORDS; ++w)
            for (u32 rest = words[w]; rest; rest &= rest - 1) use(32 * w + lowest_bit(rest));
    }

    // Each thread says whether its own subset is one of them.
    INLINE void vote(bool is_in) {
        const u32 votes = __ballot_sync(ALL_LANES, is_in);
        if (lane_index() == 0) words[threadIdx.x / 32] = votes;
    }

    // Add their counts to one cell and their number to another, given the sums for each four neighbouring subsets.
    INLINE void add_to(double& sum, double& number, const double (&by_nibble)[NIBBLES][16]) const {
        double total = 0;
        int size = 0;
#pragma unroll
        for (int w = 0; w < WORDS; ++w) {
            if (!words[w]) continue;
            size += __popc(words[w]);
#pragma unroll
            for (int i = 0; i < 8; ++i) total += by_nibble[8 * w + i][words[w] >> 4 * i & 15];
        }
        if (size) sum += total, number += size;
    }
};

KERNEL __launch_bounds__(TILE, 4) void add_totals(const i64* counts, const u64* masks, int subsets, const i64* singles,
                                              const i64* pool, int width, i64 scale, i64 slack, int least, int most,
                                              double* scratch, double* sums, i64* best_counts, u64* best_masks) {
    __shared__ double fields[TILE][FIELDS];
    __shared__ Entry entries[TILE], best[TOP + MOST_DETECTORS + 1];
    __shared__ double by_nibble[NIBBLES][16];
    __shared__ Some holding[MOST_DETECTORS], of_size[MOST_DETECTORS + 1], counted, contending;
    __shared__ u32 histogram[HISTOGRAM_BINS];

    const int thread = threadIdx.x, per_size = (width + 1) * width, cells = (width + 1) * FIELDS + 2 * (per_size + width * width);
    double* by_size = SPILLS ? workspace(scratch, cells) : shared_memory<double>();
    double *detectors = by_size + (width + 1) * FIELDS, *pairs = detectors + 2 * per_size;
    for (int i = thread; i < cells; i += blockDim.x) by_size[i] = 0;
    if (thread < HISTOGRAM_BINS) histogram[thread] = 0;
    if (thread <= TOP + width) best[thread] = {0, -1};
    counts += i64(blockIdx.y) * subsets;

    for (int start = blockIdx.x * TILE; start < subsets; start += gridDim.x * TILE) {
        const int held = min(TILE, subsets - start);
        __syncthreads();
        const i64 count = thread < held ? counts[start + thread] : 0;
        const Entry entry = entries[thread] = {thread < held ? masks[start + thread] : 0, double(count)};
        const int size = __popcll(entry.mask);
        const bool counts_too = least <= size && size <= most;
        if (thread < held) {
            i64 members[3] = {scale, 0, 0};
            for (u64 rest = entry.mask; rest; rest &= rest - 1) {
                const i64 single = __ldg(singles + lowest_bit(rest));
                members[0] = min(members[0], single), members[1] += single, members[2] = max(members[2], single);
            }
            double* field = fields[thread];
            field[COUNT] = entry.count, field[LOG_ERROR] = log_error(entry.count / scale), field[SUBSETS] = 1;
#pragma unroll
            for (int j = 0; j < 3; ++j) {
                const int divisor = j == 1 ? size : 1;
                field[REACHES_MEMBERS + j] = (count + slack) * divisor >= members[j];
                field[REACHES_POOL + j] = count >= pool[j];
                field[MEMBERS_COUNT + j] = members[j];
                field[MEMBERS_LOG_ERROR + j] = log_error(double(members[j]) / (scale * divisor));
            }
            if (counts_too) atomicAdd(&histogram[min(count * HISTOGRAM_BINS / scale, HISTOGRAM_BINS - 1ll)], 1u);
        }
        for (int i = 0; i < width; ++i) holding[i].vote(entry.mask >> i & 1), of_size[i + 1].vote(size == i + 1);
        counted.vote(counts_too);
        contending.vote(size && (entry.beats(best[TOP + size]) || (counts_too && entry.beats(best[TOP - 1]))));
        __syncthreads();
        for (int i = thread; i < 16 * NIBBLES; i += TILE) {
            double sum = 0;
#pragma unroll
            for (int bit = 0; bit < 4; ++bit) sum += i >> bit & 1 ? entries[i / 16 * 4 + bit].count : 0;
            by_nibble[i / 16][i % 16] = sum;
        }
        __syncthreads();

        if (thread == TILE - 1) {
            contending.for_each([&](int i) {
                const Entry rival = entries[i];
                Entry& of_its_size = best[TOP + __popcll(rival.mask)];
                if (rival.beats(of_its_size)) of_its_size = rival;
                for (int place = TOP - 1; counted.has(i) && place >= 0 && rival.beats(best[place]); --place) {
                    if (place < TOP - 1) best[place + 1] = best[place];
                    best[place] = rival;
                }
            });
        }
        for (int cell = FIELDS + thread; cell < (width + 1) * FIELDS; cell += TILE) {
            double sum = 0;
            of_size[cell / FIELDS].for_each([&](int i) { sum += fields[i][cell % FIELDS]; });
            by_size[cell] += sum;
        }
        for (int cell = width + thread; cell < per_size; cell += TILE) {
            (of_size[cell / width] & holding[cell % width]).add_to(detectors[cell], detectors[per_size + cell], by_nibble);
        }
        // Pairs a <= b, with the triangle folded into a rectangle.
        for (int pair = thread; pair < (width + 1) * ((width + 1) / 2); pair += TILE) {
            const int fold = pair / (width + 1), along = pair % (width + 1);
            const int b = along <= fold ? fold : width - 1 - fold, a = along <= fold ? along : along - fold - 1;
            if (along > fold && b == fold) continue;
            (holding[a] & holding[b] & counted).add_to(pairs[a * width + b], pairs[(width + a) * width + b], by_nibble);
        }
    }
    __syncthreads();

    sums += blockIdx.y * (cells + HISTOGRAM_BINS);
    for (int i = thread; i < cells; i += blockDim.x) atomicAdd(sums + i, by_size[i]);
    if (thread < HISTOGRAM_BINS) atomicAdd(sums + cells + thread, double(histogram[thread]));
    if (thread <= TOP + width) {
        const int slot = (blockIdx.y * gridDim.x + blockIdx.x) * (TOP + width + 1) + thread;
        best_counts[slot] = best[thread].count, best_masks[slot] = best[thread].mask;
    }
}
