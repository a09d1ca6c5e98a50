// The weights of irt, by EM on the members' covariance. Twin: engine.cpu.irt.
//
// One thread per subset, in blocks of one warp. The warp works on all the detectors that any of its subsets holds, and
// a thread gives those that it lacks a loading of 0. So all lanes read the same covariance at once, and up to 24
// detectors' numbers stay in registers. CAPACITY is at least `width`. Shared memory: CAPACITY² doubles.
#include "common.cuh"

KERNEL __launch_bounds__(32) void irt_weights(const double* covariance, double settled, int width, const u64* masks, int subsets, double* weights) {
    const auto lower = shared_memory<double[CAPACITY]>();  // the triangle of the covariance
    const i64 subset = thread_index();
    const u64 mask = masks[min(subset, i64(subsets) - 1)];
    const u64 any = u64(warp_or(mask >> 32)) << 32 | warp_or(mask);
    const int k = __popcll(any);
    u64 own = 0;  // bit i says whether the subset holds the i-th of `any`
    for (int i = 0; i < k; ++i) {
        const int detector = nth_bit(any, i);
        own |= (mask >> detector & 1) << i;
        for (int j = lane_index(); j <= i; j += 32) lower[i][j] = covariance[detector * width + nth_bit(any, j)];
    }
    __syncwarp();
    if (subset >= subsets) return;

    double loading[CAPACITY], precision[CAPACITY], w[CAPACITY];
    count_to<CAPACITY>(k, [&](int i) { loading[i] = own >> i & 1, precision[i] = 1; });
#pragma unroll 1
    for (int round = 0; round < 200; ++round) {
        asm volatile("" ::: "memory");  // else the compiler tries to keep the covariance in registers
        double information = 1;
        count_to<CAPACITY>(k, [&](int i) {
            w[i] = loading[i] * precision[i];
            information = fma(loading[i], w[i], information);
        });
        const double sigma = 1 / information;
        // Multiply by the covariance, into `loading`. Each entry serves twice, and each sum still rises by detector.
        count_to<CAPACITY>(k, [&](int i) {
            w[i] *= sigma, loading[i] = 0;
            count_to<CAPACITY>(i, [&](int j) {
                loading[i] = fma(lower[i][j], w[j], loading[i]);
                loading[j] = fma(lower[i][j], w[i], loading[j]);
            });
            loading[i] = fma(lower[i][i], w[i], loading[i]);
        });
        double second_moment = sigma;
        count_to<CAPACITY>(k, [&](int i) { second_moment = fma(w[i], loading[i], second_moment); });
        const double scale = 1 / second_moment;
        double change = 1;
        count_to<CAPACITY>(k, [&](int i) {
            const double c = loading[i], variance = lower[i][i];
            loading[i] = own >> i & 1 ? c * scale : 0;
            const double noise = greater(variance - loading[i] * c, 1e-6 * variance);
            if (own >> i & 1) change *= noise * precision[i];
            precision[i] = 1 / noise;
        });
        if (change < settled && change * settled > 1) break;
    }
    u64 rest = any;
    count_to<CAPACITY>(k, [&](int i) {
        weights[subset * width + lowest_bit(rest)] = loading[i] * precision[i];
        rest &= rest - 1;
    });
}
