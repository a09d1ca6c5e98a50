// Small kernels that prepare and pick data. One thread per output value.
#define MANY_GROUPS 1
#include "sort.cuh"
#include "tables.cuh"

// terms = sign × max(x, floor)^power for the normalised scores x; the magnitude of x if power > 1.
// x is (raw − shift) / scale within ±limit or, given the sorted reference `ascending`, the rank in it.
// Twin: procedures.normalisers.
KERNEL void normalise(const double* raw, int width, int rows, const double* shift, const double* scale, double limit,
                      const double* ascending, int known, double floor, int power, double sign, double* terms) {
    const i64 index = thread_index();
    if (index >= i64(width) * rows) return;
    const int detector = index / rows;
    double x = raw[index];
    if (ascending) {
        const double* column = ascending + detector * known;
        x = (count_below<false>(column, known, x) + count_below<true>(column, known, x)) / (2.0 * known);
    } else {
        x = lesser(greater((x - shift[detector]) / scale[detector], -limit), limit);
    }
    x = greater(x, floor);
    const double square = x * x;
    terms[index] = sign * (power == 1 ? x : power == 2 ? square : square * (power == 3 ? fabs(x) : square));
}

// Sorts each row's values into ordered[place][row], and notes each detector's place as one bit.
template <class Places>
INLINE void order(const double* values, int width, int rows, double* ordered, Places* places) {
    const i64 index = thread_index();
    if (index >= i64(width) * rows) return;
    const int detector = index / rows, row = index % rows;
    int place = 0;
    for (int other = 0; other < width; ++other)
        place += other < detector ? values[other * rows + row] <= values[index] : values[other * rows + row] < values[index];
    ordered[place * rows + row] = values[index];
    places[index] = Places(1) << place;
}

KERNEL void order_narrow(const double* values, int width, int rows, double* ordered, u32* places) {
    order(values, width, rows, ordered, places);
}

KERNEL void order_wide(const double* values, int width, int rows, double* ordered, u64* places) {
    order(values, width, rows, ordered, places);
}

KERNEL void tabulate_narrow(const u32* terms, int width, int rows, int bits, int entries, u32* table) {
    fill_table<Add<u32>>(terms, width, rows, bits, entries, table);
}

KERNEL void tabulate_wide(const u64* terms, int width, int rows, int bits, int entries, u64* table) {
    fill_table<Add<u64>>(terms, width, rows, bits, entries, table);
}

KERNEL void tabulate_sums(const double* terms, int width, int rows, int bits, int entries, double* table) {
    fill_table<Add<double>>(terms, width, rows, bits, entries, table);
}

KERNEL void tabulate_maxima(const double* terms, int width, int rows, int bits, int entries, double* table) {
    fill_table<Maximum>(terms, width, rows, bits, entries, table);
}

KERNEL void count_up(u64 first, int size, u64* masks) {
    if (thread_index() < size) masks[thread_index()] = first + thread_index();
}

// picked[procedure][i] = counts[procedure][positions[i]]
KERNEL void pick(const i64* counts, int procedures, int subsets, const i64* positions, int picks, i64* picked) {
    const i64 index = thread_index();
    if (index < procedures * picks) picked[index] = counts[index / picks * subsets + positions[index % picks]];
}

// Moves bit j of each mask to targets[j]. Twin: engine.problem.Problem.given_masks.
KERNEL void move_bits(const u64* masks, i64 count, const i64* targets, u64* moved) {
    if (thread_index() >= count) return;
    u64 result = 0;
    for (u64 rest = masks[thread_index()]; rest; rest &= rest - 1) result |= 1ull << targets[lowest_bit(rest)];
    moved[thread_index()] = result;
}

// Multiply-adds that only take time, to measure a card by. `steps` is a multiple of 64, and `result` is null:
// the sum is never negative, but the compiler cannot know.
template <class Real>
INLINE void multiply(int steps, Real* result) {
    Real x[4] = {Real(threadIdx.x), 1, 2, 3};
    const Real factor = Real(1) / steps;
#pragma unroll 1
    for (int step = 0; step < steps; step += 64) {
#pragma unroll
        for (int i = 0; i < 64; ++i) x[i % 4] = fma(x[i % 4], factor, factor);
    }
    if (x[0] + x[1] + x[2] + x[3] < 0) *result = x[0];
}

KERNEL void multiply_float(int steps, float* result) { multiply(steps, result); }
KERNEL void multiply_double(int steps, double* result) { multiply(steps, result); }
