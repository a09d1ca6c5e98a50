// The weighted sum of affinity, greedy and irt. In: weights[subset][detector]; only the members' are read.
// Twin: engine.cpu.weighted.
#include "count.cuh"

struct Weighted {
    const double *values, *weights;
    int pitch;
    u64 mask;

    template <int N>
    INLINE void sum(const int (&rows)[N], double (&scores)[N]) const {
#pragma unroll
        for (int i = 0; i < N; ++i) scores[i] = 0;
#pragma unroll
        for (int first = 0; first < 64; first += 32) {
            for (u32 left = mask >> first; left; left &= left - 1) {
                const int detector = first + highest_bit(left & 0 - left);
                const double weight = __ldg(weights + detector), *column = finished(values + detector * pitch);
#pragma unroll
                for (int i = 0; i < N; ++i) scores[i] = fma(weight, __ldg(column + rows[i]), scores[i]);
            }
        }
    }

    INLINE double operator()(int row) const {
        double score[1];
        sum({row}, score);
        return score[0];
    }
};

template <int N>
INLINE void score_rows(const Weighted& score, const int (&rows)[N], double (&scores)[N]) { score.sum(rows, scores); }

COUNT_KERNEL void count_weighted(const double* values, const double* weights, int width, COUNT_PARAMETERS) {
    const auto family = [=](int subset, u64 mask) {
        const double* own = finished(weights + i64(subset) * width);
        const auto counts_here = [=](int detector) { return mask >> detector & 1 && own[detector] != 0; };
        return Weighted{values, own, rows, poll(width, counts_here)};
    };
    count(family, COUNT_ARGUMENTS);
}
