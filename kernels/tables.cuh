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

// MANY_GROUPS says whether there are more than three. The whole warp makes one.
template <class Operation>
struct Lookup {
    typedef typename Operation::Value T;
    const T *table, *low, *middle, *high;
    u64 mask, occupied = 0;  // the groups that hold a member
    int rows, bits;

    INLINE Lookup(const T* table, int rows, int bits, u64 mask) : table(table), mask(mask), rows(rows), bits(bits) {
        if (MANY_GROUPS) occupied = poll(highest_bit(mask) / bits + 1, [&](int group) { return entry(group) != table; });
        else low = finished(entry(0)), middle = finished(entry(1)), high = finished(entry(2));
    }

    INLINE const T* entry(int group) const {
        const u32 per_group = (1 << bits) - 1;
        const u32 members = (MANY_GROUPS ? u32(mask >> group * bits) : u32(mask) >> group * bits) & per_group;
        return table + (members ? (group * per_group + members) * rows : 0);
    }

    template <int N>
    INLINE void look_up(const int (&at)[N], T (&values)[N]) const {
        const auto add = [&](const T* part) {
#pragma unroll
            for (int i = 0; i < N; ++i) values[i] = Operation::apply(values[i], __ldg(part + at[i]));
        };
        if (MANY_GROUPS) {
#pragma unroll
            for (int i = 0; i < N; ++i) values[i] = Operation::identity();
            for (u64 rest = occupied; rest; rest ^= 1ull << highest_bit(rest)) add(finished(entry(highest_bit(rest))));
        } else {
#pragma unroll
            for (int i = 0; i < N; ++i) values[i] = __ldg(high + at[i]);
            add(middle), add(low);
        }
    }
};

// A family's scores: `finish(what the table gives, row)`.
template <class Operation, class Finish>
struct TableScore {
    Lookup<Operation> lookup;
    Finish finish;

    INLINE double operator()(int row) const {
        double score[1];
        score_rows(*this, {row}, score);
        return score[0];
    }
};

template <class Operation, class Finish>
INLINE TableScore<Operation, Finish> table_score(Lookup<Operation> lookup, Finish finish) { return {lookup, finish}; }

template <class Operation, class Finish, int N>
INLINE void score_rows(const TableScore<Operation, Finish>& score, const int (&rows)[N], double (&scores)[N]) {
    typename Operation::Value values[N];
    score.lookup.look_up(rows, values);
#pragma unroll
    for (int i = 0; i < N; ++i) scores[i] = score.finish(values[i], rows[i]);
}
