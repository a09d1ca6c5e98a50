// From counts[procedure][subset] to engine.summary.Totals. Twin: engine.cpu.totals.
//
// The blocks of row blockIdx.y share one procedure's subsets, a TILE at a time. Every sum in the workspace has one
// owning thread, which reads the whole tile: warp 0 owns the fields, warp 1 the detectors, the others the pairs.
// Out: sums[procedure], added to: by_size, detectors, pairs, histogram, as in Totals. Sums of counts are exact below 2^53.
//      best_counts and best_masks[procedure][block]: the block's TOP best counted subsets, then its best per size.
// Workspace: the size of one procedure's sums. The field numbers, TOP and HISTOGRAM_BINS come from the launcher.
#include "common.cuh"

constexpr int TILE = 128;

struct __align__(16) Entry {
    u64 mask;
    double count;

    INLINE bool beats(const Entry& other) const {
        if (count != other.count) return count > other.count;
        return __popcll(mask) != __popcll(other.mask) ? __popcll(mask) < __popcll(other.mask) : mask < other.mask;
    }
};

INLINE double log_error(double value) { return log(1 - value + ERROR_FLOOR); }

KERNEL __launch_bounds__(320) void add_totals(const i64* counts, const u64* masks, int subsets, const i64* singles,
                                              const i64* pool, int width, i64 scale, i64 slack, int least, int most,
                                              double* scratch, double* sums, i64* best_counts, u64* best_masks) {
    __shared__ double fields[TILE][FIELDS];
    __shared__ Entry entries[TILE], counted[TILE], best[TOP + MOST_DETECTORS + 1];
    __shared__ int sizes[TILE], contenders[TILE], contending;
    __shared__ u32 histogram[HISTOGRAM_BINS];

    const int thread = threadIdx.x, per_size = (width + 1) * width, cells = (width + 1) * FIELDS + 2 * (per_size + width * width);
    double* by_size = SPILLS ? workspace(scratch, cells) : shared_memory<double>();
    double *detectors = by_size + (width + 1) * FIELDS, *pairs = detectors + 2 * per_size;
    for (int i = thread; i < cells; i += blockDim.x) by_size[i] = 0;
    if (thread < HISTOGRAM_BINS) histogram[thread] = 0;
    if (thread <= TOP + width) best[thread] = {0, -1};
    if (thread == 0) contending = 0;
    counts += i64(blockIdx.y) * subsets;

    for (int start = blockIdx.x * TILE; start < subsets; start += gridDim.x * TILE) {
        const int held = min(TILE, subsets - start);
        __syncthreads();
        if (thread < held) {
            const i64 count = counts[start + thread];
            const Entry entry = {masks[start + thread], double(count)};
            const int size = __popcll(entry.mask);
            const bool counts_too = least <= size && size <= most;
            i64 members[3] = {scale, 0, 0};
            for (u64 rest = entry.mask; rest; rest &= rest - 1) {
                const i64 single = singles[lowest_bit(rest)];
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
            entries[thread] = entry, sizes[thread] = size;
            counted[thread] = {counts_too ? entry.mask : 0, entry.count};
            if (counts_too) atomicAdd(&histogram[min(count * HISTOGRAM_BINS / scale, HISTOGRAM_BINS - 1ll)], 1u);
            if (entry.beats(best[TOP + size]) || (counts_too && entry.beats(best[TOP - 1])))
                contenders[atomicAdd(&contending, 1)] = thread;
        }
        __syncthreads();

        if (thread < FIELDS) {
            for (int i = 0; i < held; ++i) by_size[sizes[i] * FIELDS + thread] += fields[i][thread];
        } else if (thread == 31) {
            for (; contending; --contending) {
                const int i = contenders[contending - 1];
                if (entries[i].beats(best[TOP + sizes[i]])) best[TOP + sizes[i]] = entries[i];
                for (int place = TOP - 1; counted[i].mask && place >= 0 && entries[i].beats(best[place]); --place) {
                    if (place < TOP - 1) best[place + 1] = best[place];
                    best[place] = entries[i];
                }
            }
        } else if (thread / 32 == 1) {
            for (int detector = thread - 32; detector < width; detector += 32) {
                for (int i = 0; i < held; ++i) {
                    if (!(entries[i].mask >> detector & 1)) continue;
                    double* cell = detectors + sizes[i] * width + detector;
                    const double sum = cell[0] + entries[i].count, number = cell[per_size] + 1;
                    cell[0] = sum, cell[per_size] = number;
                }
            }
        } else if (thread >= 64) {
            // Pairs a <= b, with the triangle folded into a rectangle.
            for (int pair = thread - 64; pair < (width + 1) * ((width + 1) / 2); pair += blockDim.x - 64) {
                const int fold = pair / (width + 1), along = pair % (width + 1);
                const int b = along <= fold ? fold : width - 1 - fold, a = along <= fold ? along : along - fold - 1;
                if (along > fold && b == fold) continue;
                const u64 both = 1ull << a | 1ull << b;
                double sum = 0;
                int number = 0;
#pragma unroll 4
                for (int i = 0; i < held; ++i) {
                    const Entry entry = counted[i];
                    if (!(both & ~entry.mask)) sum += entry.count, ++number;
                }
                pairs[a * width + b] += sum, pairs[(width + a) * width + b] += number;
            }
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
