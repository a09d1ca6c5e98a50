// max, and min as −max(−x). In: the table of `tabulate_maxima`, over sign × x. Twin: engine.cpu.extreme.
#include "count.cuh"
#include "tables.cuh"

COUNT_KERNEL void count_extreme(const double* table, int bits, double sign, COUNT_PARAMETERS) {
    const auto family = [=](int, u64 mask) {
        return table_score(Lookup<Maximum>(table, rows, bits, mask), [=](double largest, int) { return sign * largest; });
    };
    count(family, COUNT_ARGUMENTS);
}
