// Rough knn scores for consecutive masks, in float32. knn_sift.cu finds the few that must be redone exactly.
//
// A packet is 32 masks that differ only in the five lowest detectors. A block takes one test row, and tabulates the sums
// of those five's terms for every reference row. A warp takes a packet and sums the other members once. Each lane then
// selects its own mask's ranks from distances that cost two additions each.
//
// A term is a squared difference less the row's least one, so that far-out rows keep their precision. It is made in
// float64 and rounded. Nothing negative is ever added, so a score is off by at most members + 4 units in the last place.
// In: reference[detector][PADDED] in the order of a k-d tree, with NaN after the `known` rows.
// Out: rough[octet of masks][k][row][8], from the first packet's first mask on. The k are those of knn.cu.
// Scratch: width × PADDED floats per block. Shared memory: one `Tables`, and one `Room` per warp.
#include "select.cuh"

#define PACKET_PARAMETERS const double* values, int width, int rows, const double* reference, int known, u64 first_packet, int packets, int run, int* taken, float* scratch, float* rough

constexpr int LOWEST = 5, RANKS = 5, PADDED = 32 * SLOTS;
constexpr int QUADS = PADDED / 4, EMPTY_QUAD = QUADS;  // a quad is four neighbouring reference rows
constexpr int LAST_RANK = 100 + SKIPPED, LIST = 24, BINS = 2 * LIST;
constexpr float LARGEST_TERM = 1e36f, LEAST_TERM = 1e-37f;  // no sum overflows, and only 0 becomes 0
#define ENDLESS float(infinity())

struct __align__(16) Quad {
    float of[4];
};

// The lowest detectors are tabulated as a pair and a triple. They are dealt out so that in both tables a neighbouring
// lane reads the same entry, which halves the cost of a 16-byte load.
INLINE int pair_entry(int members) { return (members & 1) | (members >> 1 & 2); }
INLINE int triple_entry(int members) { return (members >> 1 & 1) | (members >> 2 & 6); }

struct Tables {
    struct {
        Quad pair[4], triple[8];
    } sums[QUADS + 1];  // infinite past the known rows
    // Let a missing detector count as its `typical` term. The lowest five then add from `under` to `over`.
    float under[PADDED], over[PADDED], typical[8];
    float least[MOST_DETECTORS];
    int task[4];
};

struct __align__(16) Room {
    float upper[PADDED + 4];               // the sum of the other members' terms
    unsigned short near_quads[QUADS + 8];  // those that can hold one of the nearest rows
    u32 cells[SELECTS ? BINS : 1][32];     // each lane's histogram, and later its two lists
};

struct Bracket {
    float low, high;
};

// Two values with the warp's distance of LAST_RANK, and few others, between them.
INLINE Bracket bracket(const float (&distances)[SLOTS], int known) {
    float least = ENDLESS;
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) least = fminf(least, distances[i]);
    Cut<float> low = {-LEAST_TERM, 0, 0}, high = {ENDLESS, 0, known};
    const float tied = narrow<false>(distances, LAST_RANK, low, high, warp_largest(least));
    if (tied < ENDLESS) return {tied, tied};
    return {low.at, high.at < ENDLESS ? high.at : largest_up_to(distances, high.at)};
}

INLINE float rounded(double term) { return term > 0 ? fminf(fmaxf(term, LEAST_TERM), LARGEST_TERM) : 0; }

// One warp makes a detector's terms for the test value x.
INLINE void make_terms(int detector, double x, const double* column, int known, float* terms, Tables& tables) {
    const auto square = [=](int i) {
        const double difference = x - __ldg(column + 32 * i + lane_index());
        return difference * difference;
    };
    double least = infinity();
    for (int i = 0; i < SLOTS; ++i) least = lesser(least, square(i));
    least = warp_reduce(least, [](double a, double b) { return lesser(a, b); });
    float own[SLOTS];
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) {
        const double term = square(i) - least;
        terms[32 * i + lane_index()] = rounded(term);
        own[i] = term >= 0 ? rounded(term) : not_a_number();
    }
    if (lane_index() == 0) tables.least[detector] = rounded(least);
    if (SELECTS && detector < LOWEST) {
        const Bracket around = bracket(own, known);
        if (lane_index() == 0) tables.typical[detector] = around.high;
    }
}

INLINE void tabulate(const float* terms, int known, Tables& tables) {
    for (int row = threadIdx.x; row < PADDED + 4; row += blockDim.x) {
        float t[LOWEST], under = 0, over = 0;
#pragma unroll
        for (int i = 0; i < LOWEST; ++i) {
            t[i] = row < known ? terms[i * PADDED + row] : 0;
            if (SELECTS) under += fminf(t[i], tables.typical[i]), over += fmaxf(t[i], tables.typical[i]);
        }
        if (row < PADDED) {
            tables.under[row] = row < known ? under : not_a_number();
            tables.over[row] = row < known ? over : not_a_number();
        }
        const auto term = [&](int i, bool is_member) { return is_member ? t[i] : 0; };
#pragma unroll
        for (int entry = 0; entry < 8; ++entry) {
            if (entry < 4) tables.sums[row / 4].pair[entry].of[row % 4] = term(0, entry & 1) + term(2, entry & 2);
            const float triple = term(1, entry & 1) + term(3, entry & 2) + term(4, entry & 4);
            tables.sums[row / 4].triple[entry].of[row % 4] = row < known ? triple : ENDLESS;
        }
    }
}

// One warp's work on one packet and test row.
struct Packet {
    const Tables& tables;
    Room& room;
    float* rough;  // of the packet's first mask, for the nearest rank
    int rows;
    float least;  // what this lane's terms leave out

    INLINE void put(int lane, int k, float distance) const {
        rough[((lane / 8 * RANKS + k) * rows) * 8 + lane % 8] = distance;
    }

    INLINE Quad distances(int quad) const {
        const Quad upper = reinterpret_cast<const Quad*>(room.upper)[quad];
        const Quad pair = tables.sums[quad].pair[pair_entry(lane_index())];
        Quad sum = tables.sums[quad].triple[triple_entry(lane_index())];
#pragma unroll
        for (int i = 0; i < 4; ++i) sum.of[i] = upper.of[i] + (pair.of[i] + sum.of[i]);
        return sum;
    }

    // Call use(i, distance) for this lane's distances in the listed quads, with i counting round from 0 to 15.
    template <class Use>
    INLINE void for_near_rows(int listed, Use use) const {
#pragma unroll 1
        for (int at = 0; at < listed; at += 4) {
            const uint2 four = *reinterpret_cast<const uint2*>(room.near_quads + at);
            const Quad quads[] = {distances(four.x & 0xffff), distances(four.x >> 16), distances(four.y & 0xffff), distances(four.y >> 16)};
#pragma unroll
            for (int i = 0; i < 16; ++i) use(i, quads[i / 4].of[i % 4]);
        }
    }

    template <int N>
    INLINE void put_near_ranks(const float (&ascending)[N], float limit) const {
        constexpr int NEAR[] = {1, 3, 5, 10};
#pragma unroll
        for (int k = 0; k < 4; ++k) put(lane_index(), k, least + fminf(ascending[NEAR[k] - 1 + SKIPPED], limit));
    }
};

// Sum the terms of the packet's upper members, into the room and into `sums`.
INLINE void sum_upper(const float* terms, u64 upper_mask, Packet& packet, float (&sums)[SLOTS]) {
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) sums[i] = 0;
#pragma unroll
    for (int i = 0; i < LOWEST; ++i) packet.least += lane_index() >> i & 1 ? packet.tables.least[i] : 0;
    for (u64 rest = upper_mask; rest; rest &= rest - 1) {
        const float* column = terms + lowest_bit(rest) * PADDED + lane_index();
        packet.least += packet.tables.least[lowest_bit(rest)];
#pragma unroll
        for (int i = 0; i < SLOTS; ++i) sums[i] += column[32 * i];
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) packet.room.upper[32 * i + lane_index()] = sums[i];
    __syncwarp();
}

// For up to 100 reference rows: sort eight distances at a time, and merge them into the twelve nearest.
INLINE void merge_ranks(const Packet& packet, int known) {
    constexpr int NEAR = 12;
    float near[NEAR], farthest = 0;
#pragma unroll
    for (int i = 0; i < NEAR; ++i) near[i] = ENDLESS;
#pragma unroll 1
    for (int quad = 0; 4 * quad < known; quad += 2) {
        const Quad two[] = {packet.distances(quad), packet.distances(quad + 1)};
        float fresh[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) fresh[i] = two[i / 4].of[i % 4];
        sort_registers<0, 8>(fresh);
        if (4 * quad + 8 <= known) farthest = fmaxf(farthest, fresh[7]);
        else
#pragma unroll
            for (int i = 0; i < 7; ++i) farthest = fresh[i] < ENDLESS ? fmaxf(farthest, fresh[i]) : farthest;
#pragma unroll
        for (int i = 0; i < 8; ++i) near[NEAR - 1 - i] = fminf(near[NEAR - 1 - i], fresh[i]);
        clean_registers<0, NEAR>(near);
    }
    packet.put_near_ranks(near, farthest);
    packet.put(lane_index(), 4, packet.least + farthest);
}

// Equal bins over a range, with one more at each end for all beyond.
struct Bins {
    float scale, shift;

    INLINE Bins(float low, float width) : scale((BINS - 3.f) / (BINS - 1) / width), shift(1.f / (BINS - 1) - low * scale) {}

    // Adding 2^23 rounds to a whole number, and leaves it in the lowest bits. So this is FIRST plus the bin's number.
    static constexpr u32 FIRST = 0x4b000000;
    INLINE u32 operator()(float distance) const {
        return __float_as_uint(fmaf(limited_fma(distance, scale, shift), BINS - 1, 0x1p23f));
    }
};

// Bound every lane's last rank, and list the quads that some lane may need. Returns this lane's bins.
INLINE Bins list_near_quads(const Packet& packet, int known, float (&sums)[SLOTS], int& listed) {
    const Tables& tables = packet.tables;
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) sums[i] += tables.over[32 * i + lane];
    const float high = bracket(sums, known).high * (1 + 0x1p-16f) + 1e-30f;  // more than any rounding
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) sums[i] = packet.room.upper[32 * i + lane] + tables.under[32 * i + lane];
    const float low = bracket(sums, known).low;

    listed = 0;
#pragma unroll
    for (int i = 0; i < SLOTS; i += 4) {
        u32 quads = 0;  // bit 4q + s is for quad q of slot i + s
#pragma unroll
        for (int s = 0; s < 4 && i + s < SLOTS; ++s) {
            u32 near = __ballot_sync(ALL_LANES, sums[i + s] <= high);
            near |= near >> 1;
            quads |= ((near | near >> 2) & 0x11111111) << s;
        }
        if (quads >> lane & 1) packet.room.near_quads[listed + __popc(quads & ((1u << lane) - 1))] = 8 * (i + lane % 4) + lane / 4;
        listed += __popc(quads);
    }
    if (lane < 3) packet.room.near_quads[listed + lane] = EMPTY_QUAD;
    __syncwarp();

    float missing = 0;
#pragma unroll
    for (int i = 0; i < LOWEST; ++i) missing += lane >> i & 1 ? 0 : tables.typical[i];
    return Bins(low - missing, high - low);
}

INLINE void sort_list(const u32* list, int size, float (&ascending)[LIST]) {
#pragma unroll
    for (int i = 0; i < LIST; ++i) ascending[i] = i < size ? __uint_as_float(list[32 * i]) : ENDLESS;
    sort_registers<0, LIST>(ascending);
}

// A first pass finds the bin of the last rank, and a limit for the near ones: the tenth least of 16 minima has ten
// distances up to it. A second pass lists the distances in that bin, and those under the limit. Returns false in the
// lanes where a list is too short for that.
INLINE bool select_by_bins(const Packet& packet, const Bins bins, int listed) {
    constexpr u32 NEXT_CELL = sizeof(packet.room.cells[0]);
    u32* cells = packet.room.cells[0] + lane_index();
    const u32 start = shared_address(cells), before_bins = start - Bins::FIRST * NEXT_CELL;
    float minima[16];
#pragma unroll
    for (int i = 0; i < 16; ++i) minima[i] = ENDLESS;
#pragma unroll
    for (int bin = 0; bin < BINS; ++bin) cells[32 * bin] = 0;
    packet.for_near_rows(listed, [&](int i, float distance) {
        minima[i] = fminf(minima[i], distance);
        atomicAdd(&shared_word(bins(distance) * NEXT_CELL + before_bins), 1u);
    });
    sort_registers<0, 16>(minima);
    const float limit = minima[9 + SKIPPED];
    int total = 0, before = 0, bin = 0;
#pragma unroll
    for (int i = 0; i < BINS - 1; ++i) {
        total += cells[32 * i];
        if (total < LAST_RANK) before = total, ++bin;
    }
    const int in_bin = cells[32 * bin];

    // The near list may run over into the far one, but no further.
    u32 near = start, far = start + LIST * NEXT_CELL;
    const u32 wanted = in_bin <= LIST ? Bins::FIRST + bin : 0;
    float open_limit = limit;
    packet.for_near_rows(listed, [&](int i, float distance) {
        if (distance < open_limit) shared_word(near) = __float_as_uint(distance), near += NEXT_CELL;
        if (bins(distance) == wanted) shared_word(far) = __float_as_uint(distance), far += NEXT_CELL;
        if (i == 15 && near > start + LIST * NEXT_CELL) open_limit = 0;
    });
    const int under_limit = (near - start) / NEXT_CELL;
    const bool fits = in_bin <= LIST && under_limit <= LIST;
    if (fits) {
        float ascending[LIST], last = 0;
        sort_list(cells, under_limit, ascending);
        packet.put_near_ranks(ascending, limit);
        sort_list(cells + 32 * LIST, in_bin, ascending);
#pragma unroll
        for (int i = 0; i < LIST; ++i) last = fmaxf(last, i < LAST_RANK - before ? ascending[i] : 0);
        packet.put(lane_index(), 4, packet.least + last);
    }
    return fits;
}

// The whole warp selects for one lane. This copes with any ties.
INLINE void select_for_lane(const Packet& packet, int owner, int known, float (&distances)[SLOTS]) {
    const float least = __shfl_sync(ALL_LANES, packet.least, owner);
#pragma unroll
    for (int i = 0; i < SLOTS; ++i) {
        const int row = 32 * i + lane_index();
        const auto& sums = packet.tables.sums[row / 4];
        const float lower = sums.pair[pair_entry(owner)].of[row % 4] + sums.triple[triple_entry(owner)].of[row % 4];
        distances[i] = row < known ? packet.room.upper[row] + lower : not_a_number();
    }
    __syncwarp();
    select_ranks(distances, known, SKIPPED, reinterpret_cast<float*>(packet.room.cells), [&](int k, float distance) {
        packet.put(owner, k, least + distance);
    });
}

// Blocks take tasks, each a test row and `run` packets, until none is left. `taken` starts at 0.
// SELECTS says whether there are over 100 reference rows.
KERNEL __launch_bounds__(512, 1) void knn_packets(PACKET_PARAMETERS) {
    Tables& tables = *shared_memory<Tables>();
    const int warp = warp_index(), warps = blockDim.x / 32, runs = (packets + run - 1) / run;
    Room& room = reinterpret_cast<Room*>(&tables + 1)[warp];
    float* terms = scratch + i64(blockIdx.x) * width * PADDED;
    if (lane_index() < 4) room.upper[4 * EMPTY_QUAD + lane_index()] = 0;
    for (;;) {
        if (threadIdx.x == 0) tables.task[0] = atomicAdd(taken, 1);
        __syncthreads();
        const int row = tables.task[0] / runs, first = tables.task[0] % runs * run;
        if (row >= rows) return;
        for (int detector = warp; detector < width; detector += warps)
            make_terms(detector, values[detector * rows + row], reference + detector * PADDED, known, terms + detector * PADDED, tables);
        __syncthreads();
        tabulate(terms, known, tables);
        __syncthreads();
        for (int number = first + warp; number < min(first + run, packets); number += warps) {
            Packet packet{tables, room, rough + (i64(number) * 4 * RANKS * rows + row) * 8, rows, 0};
            float sums[SLOTS];
            sum_upper(terms, (first_packet + number) << LOWEST, packet, sums);
            if constexpr (SELECTS) {
                int listed;
                const Bins bins = list_near_quads(packet, known, sums, listed);
                for (u32 open = __ballot_sync(ALL_LANES, !select_by_bins(packet, bins, listed)); open; open &= open - 1)
                    select_for_lane(packet, lowest_bit(open), known, sums);
            } else {
                merge_ranks(packet, known);
            }
        }
    }
}
