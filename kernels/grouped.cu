// aom and moa: the k members, taken in `order`, form groups of ⌈√k⌉. Twin: engine.cpu.grouped.
#include "count.cuh"

COUNT_KERNEL void count_grouped(const double* values, const int* order, int width, int of_maxima, COUNT_PARAMETERS) {
    const auto family = [=](int, u64 mask) {
        u64 turns = 0;
        for (int turn = 0; turn < width; ++turn) turns |= (mask >> order[turn] & 1) << turn;
        int size = 1;
        while (size * size < __popcll(mask)) ++size;
        return [=](int row) {
            double score = of_maxima ? 0 : -infinity();
            int groups = 0;
            for (u64 left = turns; left; ++groups) {
                double group = of_maxima ? -infinity() : 0;
                int held = 0;
                for (; left && held < size; left &= left - 1, ++held) {
                    const double x = values[order[lowest_bit(left)] * rows + row];
                    group = of_maxima ? greater(group, x) : group + x;
                }
                score = of_maxima ? score + group : greater(score, group / held);
            }
            return of_maxima ? score / groups : score;
        };
    };
    count(family, COUNT_ARGUMENTS);
}
