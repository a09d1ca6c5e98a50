// Turns the rough scores of knn_packets.cu into scores[k][subset][row], and queues the rows that need their exact ones.
//
// A count depends only on how the anomalies rank among the rows. So a rough score will do unless it lies within
// rounding of one from the other class or, with `precisions`, both are anomalies'. The anomalies go into a Bloom filter
// by their leading bits, and only a row that the filter seems to know is compared with them all.
// A block takes an octet of masks (x) and one k (y). The first `lead` masks of `rough` are not among the subsets.
// `marks` has a bit for each subset and row, and starts at 0. Shared memory: 8 × `words` words.
// Twin: engine.cpu.knn.
#include "common.cuh"

constexpr int RANKS = 5, OCTET = 8;

struct __align__(16) Octet {
    float of[OCTET];
};

// Bits that order as the scores do. The extremes, where terms were limited, all count as equal. Only 0 is exact.
INLINE int key_of(float score) { return __float_as_uint(fminf(fmaxf(score, 1e-27f), 5e35f)); }

// How many units in the last place two keys must lie apart for their order to be sure.
INLINE int tolerance(u64 mask) { return 2 * (__popcll(mask) + 4); }

// A word of the filter, and three bits in it.
struct Probe {
    int word;
    u32 bits;

    INLINE Probe(u32 cell, int words) {
        const u32 hash = cell * 0x9e3779b1u, other = __umulhi(hash, 0x85ebca6bu) ^ hash;
        word = __umulhi(hash, words);
        bits = 1u << (other & 31) | 1u << (other >> 5 & 31) | 1u << (other >> 10 & 31);
    }
};

KERNEL __launch_bounds__(1024) void knn_sift(const float* rough, int rows, int anomalies, int precisions, u64 first_mask, int lead, int subsets, int words, double* scores, u32* marks, int* queued, int* queue) {
    const Octet* own = reinterpret_cast<const Octet*>(rough) + (i64(blockIdx.x) * RANKS + blockIdx.y) * rows;
    const int first = blockIdx.x * OCTET - lead, lane = lane_index();
    const int widest = tolerance((first_mask + first) | (OCTET - 1)), cell_bits = highest_bit(u32(2 * widest)) + 1;
    u32* filters = shared_memory<u32>();
    scores += i64(blockIdx.y) * subsets * rows;

    const auto mark = [&](int i, int row) {
        const int index = (first + i) * rows + row;
        if (!(atomicOr(marks + index / 32, 1u << index % 32) >> index % 32 & 1)) queue[atomicAdd(queued, 1)] = index;
    };
    const auto compare = [&](int i, int row) {
        const int key = key_of(own[row].of[i]), reach = tolerance(first_mask + first + i);
        bool is_close = false;
        for (int other = lane; other < anomalies; other += 32) {
            const float score = own[other].of[i];
            if (score > 0 && abs(key_of(score) - key) <= reach && other != row) mark(i, other), is_close = true;
        }
        if (__ballot_sync(ALL_LANES, is_close) && lane == 0) mark(i, row);
    };
    // Copy some rows' scores, and compare those that `seems_known(filter, key)`.
    const auto sift = [&](int start, int end, auto seems_known) {
        for (int row = start + threadIdx.x; row - lane < end; row += blockDim.x) {
            const Octet octet = own[min(row, end - 1)];
            u32 suspects = 0;
#pragma unroll
            for (int i = 0; i < OCTET; ++i) {
                if (row >= end || u32(first + i) >= u32(subsets)) continue;
                scores[(first + i) * rows + row] = octet.of[i];
                if (octet.of[i] > 0 && seems_known(filters + i * words, key_of(octet.of[i]))) suspects |= 1 << i;
            }
            for (u32 lanes = __ballot_sync(ALL_LANES, suspects); lanes; lanes &= lanes - 1)
                for (u32 rest = __shfl_sync(ALL_LANES, suspects, lowest_bit(lanes)); rest; rest &= rest - 1)
                    compare(lowest_bit(rest), row - lane + lowest_bit(lanes));
        }
    };

    for (int i = threadIdx.x; i < OCTET * words; i += blockDim.x) filters[i] = 0;
    __syncthreads();
    sift(0, anomalies, [&](u32* filter, int key) {
        bool known = false;
        for (int cell = (key - widest) >> cell_bits; cell <= (key + widest) >> cell_bits; ++cell) {
            const Probe probe(cell, words);
            known |= !(probe.bits & ~atomicOr(filter + probe.word, probe.bits));
        }
        return known && precisions;
    });
    __syncthreads();
    sift(anomalies, rows, [&](u32* filter, int key) {
        const Probe probe(key >> cell_bits, words);
        return !(probe.bits & ~filter[probe.word]);
    });
}
