// The weights of greedy: 1 for the chosen members, 0 for the others. One thread per subset.
// In: procedures.statistics.Targets. Twin: engine.cpu.greedy.
// CAPACITY is at least `width`.
#include "common.cuh"

KERNEL void greedy_weights(const u64* owners, const double* values, const double* gram, int rows, int candidates,
                           int width, const u64* masks, int subsets, double* weights) {
    constexpr double TARGET_WEIGHT = 0.1, LEAST_GAIN = 1e-12;
    const i64 subset = thread_index();
    if (subset >= subsets) return;
    const u64 mask = masks[subset];
    unsigned char members[CAPACITY];
    unsigned short targets[5 * CAPACITY];
    const int k = list_members(mask, members);
    int count = 0;
    for (int candidate = 0; candidate < candidates; ++candidate)
        if (owners[candidate] & mask) targets[count++] = candidate * width;

    u64 chosen = count == rows ? ~0ull : 0;
    if (!chosen) {
        double mean[CAPACITY], variance[CAPACITY], with_target[CAPACITY], with_sum[CAPACITY];
        const double plain = 1 / (2.0 * (rows - 5)), extra = TARGET_WEIGHT - plain, total = plain * rows + extra * count;
        const double target_variance = TARGET_WEIGHT * count * (1 - TARGET_WEIGHT * count / total);
        const auto covariance = [&](int i, int j, double mean_i, double mean_j) {
            const double *a = values + members[i], *b = values + members[j];
            double on_targets = 0;
            for (int t = 0; t < count; ++t) on_targets = fma(__ldg(a + targets[t]), __ldg(b + targets[t]), on_targets);
            return plain * gram[members[i] * width + members[j]] + extra * on_targets - total * mean_i * mean_j;
        };

        int added = 0;
        double fit = -infinity();
        for (int i = 0; i < k; ++i) {
            double on_targets = 0;
            for (int t = 0; t < count; ++t) on_targets += __ldg(values + targets[t] + members[i]);
            mean[i] = extra * on_targets / total;
            variance[i] = covariance(i, i, mean[i], mean[i]);
            with_target[i] = TARGET_WEIGHT * (on_targets - count * mean[i]);
            with_sum[i] = 0;
            const double alone = with_target[i] / sqrt(variance[i] * target_variance);
            if (alone > fit) added = i, fit = alone;
        }

        double sum_variance = 0, sum_with_target = 0;
        while (added >= 0) {
            const int last = added;
            const double needed = fit + LEAST_GAIN;
            chosen |= 1ull << last;
            sum_variance += 2 * with_sum[last] + variance[last];
            sum_with_target += with_target[last];
            added = -1;
            double lowest = infinity();
            for (int i = 0; i < k; ++i) {
                if (chosen >> i & 1) continue;
                with_sum[i] += covariance(i, last, mean[i], mean[last]);
                const double joint_variance = sum_variance + (2 * with_sum[i] + variance[i]);
                const double joint = (sum_with_target + with_target[i]) / sqrt(joint_variance * target_variance);
                const double likeness = with_sum[i] / sqrt(variance[i]);
                if (joint_variance > LEAST_GAIN * sum_variance && joint > needed && likeness < lowest)
                    added = i, lowest = likeness, fit = joint;
            }
        }
    }
    for (int i = 0; i < k; ++i) weights[subset * width + members[i]] = chosen >> i & 1;
}
