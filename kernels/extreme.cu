// max, and min as −max(−x). In: the table of `tabulate_maxima`, over sign × x. Twin: engine.cpu.order.
#include "count.cuh"
#include "tables.cuh"

COUNT_KERNEL void count_extreme(const double* table, int bits, double sign, COUNT_PARAMETERS) {
    const auto family = [=](int, u64 mask) {
        const Lookup<Maximum> largest(table, rows, bits, mask);
        return [=](int row) { return sign * largest(row); };
    };
    count(family, COUNT_ARGUMENTS);
}
