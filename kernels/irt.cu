// The weights of irt, by EM on the members' covariance. One thread per subset. Twin: engine.cpu.irt.
// CAPACITY is at least `width`.
#include "common.cuh"

KERNEL void irt_weights(const double* covariance, double settled, int width, const u64* masks, int subsets,
                        double* weights) {
    const i64 subset = thread_index();
    if (subset >= subsets) return;
    unsigned char members[CAPACITY];
    double loading[CAPACITY], precision[CAPACITY], w[CAPACITY];
    const int k = list_members(masks[subset], members);
    for (int i = 0; i < k; ++i) loading[i] = precision[i] = 1;
    for (int round = 0; round < 200; ++round) {
        double information = 1;
        for (int i = 0; i < k; ++i) information = fma(loading[i], loading[i] * precision[i], information);
        const double sigma = 1 / information;
        for (int i = 0; i < k; ++i) w[i] = loading[i] * precision[i] * sigma;
        double second_moment = sigma;
        for (int i = 0; i < k; ++i) {
            const double* row = covariance + members[i] * width;
            double total = 0;
            for (int j = 0; j < k; ++j) total = fma(__ldg(row + members[j]), w[j], total);
            loading[i] = total;  // scaled below
            second_moment = fma(w[i], total, second_moment);
        }
        const double scale = 1 / second_moment;
        double change = 1;
        for (int i = 0; i < k; ++i) {
            const double c = loading[i], variance = __ldg(covariance + members[i] * (width + 1));
            loading[i] = c * scale;
            const double noise = greater(variance - loading[i] * c, 1e-6 * variance);
            change *= noise * precision[i];
            precision[i] = 1 / noise;
        }
        if (change < settled && change * settled > 1) break;
    }
    for (int i = 0; i < k; ++i) weights[subset * width + members[i]] = loading[i] * precision[i];
}
