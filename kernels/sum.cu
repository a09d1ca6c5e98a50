// The sum family: mean, pow and threshold. In: the table of `tabulate_sums`. Twin: engine.cpu.sums.
#include "count.cuh"
#include "tables.cuh"

COUNT_KERNEL void count_sum(const double* table, int bits, COUNT_PARAMETERS) {
    const auto family = [=](int, u64 mask) {
        return table_score(Lookup<Add<double>>(table, rows, bits, mask), [](double sum, int) { return sum; });
    };
    count(family, COUNT_ARGUMENTS);
}
