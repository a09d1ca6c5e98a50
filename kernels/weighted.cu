// The weighted sum of affinity, greedy and irt. In: weights[subset][detector]; only the members' are read.
// Twin: engine.cpu.weighted.
#include "count.cuh"

COUNT_KERNEL void count_weighted(const double* values, const double* weights, int width, COUNT_PARAMETERS) {
    const auto family = [=](int subset, u64 mask) {
        const double* own = weights + i64(subset) * width;
        return [=](int row) {
            double score = 0;
            for (u64 left = mask; left; left &= left - 1)
                score = fma(__ldg(own + lowest_bit(left)), __ldg(values + (lowest_bit(left) * rows + row)), score);
            return score;
        };
    };
    count(family, COUNT_ARGUMENTS);
}
