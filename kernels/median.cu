// Twice the median. The table gives the members' places in a row's order as a bit set; the median lies at the middle
// bits. In: the outputs of `order_*` and `tabulate_*`; PLACES is u32 or u64. Twin: engine.cpu.order.
#include "count.cuh"
#include "tables.cuh"

COUNT_KERNEL void count_median(const PLACES* table, int bits, const double* ordered, COUNT_PARAMETERS) {
    const auto family = [=](int, u64 mask) {
        const Lookup<Add<PLACES>> places_of(table, rows, bits, mask);
        const int size = __popcll(mask);
        return [=](int row) {
            PLACES places = places_of(row);
#pragma unroll
            for (int step = 4 * sizeof(PLACES) / 2; step; step /= 2) {
                if (!((size - 1) / 2 & step)) continue;
#pragma unroll
                for (int i = 0; i < step; ++i) places &= places - 1;
            }
            const double lower = __ldg(ordered + (highest_bit(places & (0 - places)) * rows + row));
            if (size % 2) return lower + lower;
            places &= places - 1;
            return lower + __ldg(ordered + (highest_bit(places & (0 - places)) * rows + row));
        };
    };
    count(family, COUNT_ARGUMENTS);
}
