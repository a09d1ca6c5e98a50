// The sum family: mean, pow and threshold. In: the table of `tabulate_sums`. Twin: engine.cpu.sums.
#include "count.cuh"
#include "tables.cuh"

COUNT_KERNEL void count_sum(const double* table, int bits, COUNT_PARAMETERS) {
    count([=](int, u64 mask) { return Lookup<Add<double>>(table, rows, bits, mask); }, COUNT_ARGUMENTS);
}
