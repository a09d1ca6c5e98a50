// Counts scores[subset][row] that another kernel wrote: knn, iforest and gaussian cost far more than that detour.
#include "count.cuh"

COUNT_KERNEL void count_stored(const double* scores, COUNT_PARAMETERS) {
    const auto family = [=](int subset, u64) {
        const double* own = finished(scores + i64(subset) * rows);
        return [=](int row) { return __ldg(own + row); };
    };
    count(family, COUNT_ARGUMENTS);
}
