// Combining a subset's members by table lookup.
//
// Detectors are cut into groups of `bits`. The table has a row of partial results for every nonempty subset of every
// group, after row 0, which holds the operation's identity. So 21 detectors cost three loads per score.
// The order of operations is rising within a group, then falling across the groups. Twin: engine.cpu.sums.
#pragma once
#include "common.cuh"

template <class T>
struct Add {
    typedef T Value;
    static INLINE T identity() { return 0; }
    static INLINE T apply(T a, T b) { return a + b; }
};

struct Maximum {
    typedef double Value;
    static INLINE double identity() { return -infinity(); }
    static INLINE double apply(double a, double b) { return greater(a, b); }
};

// One thread per entry and row.
template <class Operation, class T>
INLINE void fill_table(const T* terms, int width, int rows, int bits, int entries, T* table) {
    const i64 index = thread_index();
    if (index >= i64(entries) * rows) return;
    const int entry = index / rows, row = index % rows, per_group = (1 << bits) - 1;
    const int first = (entry - 1) / per_group * bits;
    T value = Operation::identity();
    for (u32 members = entry ? (entry - 1) % per_group + 1 : 0; members; members &= members - 1)
        if (first + lowest_bit(members) < width)
            value = Operation::apply(value, terms[(first + lowest_bit(members)) * rows + row]);
    table[index] = value;
}

// MANY_GROUPS says whether there are more than three.
template <class Operation>
struct Lookup {
    typedef typename Operation::Value T;
    const T *table, *low, *middle, *high;
    u64 mask;
    int rows, bits;

    INLINE Lookup(const T* table, int rows, int bits, u64 mask) : table(table), mask(mask), rows(rows), bits(bits) {
        low = finished(entry(0)), middle = finished(entry(1)), high = finished(entry(2));
    }

    INLINE const T* entry(int group) const {
        const u32 per_group = (1 << bits) - 1;
        const u32 members = (MANY_GROUPS ? u32(mask >> group * bits) : u32(mask) >> group * bits) & per_group;
        return table + (members ? (group * per_group + members) * rows : 0);
    }

    INLINE T operator()(int row) const {
        T value = __ldg(high + row);
        if (MANY_GROUPS) {
            T rest = Operation::identity();
            for (int group = highest_bit(mask) / bits; group > 2; --group)
                rest = Operation::apply(rest, __ldg(entry(group) + row));
            value = Operation::apply(rest, value);
        }
        return Operation::apply(Operation::apply(value, __ldg(middle + row)), __ldg(low + row));
    }
};
