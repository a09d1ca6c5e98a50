// Squared Mahalanobis distances, into scores[subset][row].
// A block of one warp takes one subset (blockIdx.x) and `tile` rows (blockIdx.y).
// Shared memory: width × ((width | 1) + 1) doubles. The Cholesky factor lies below the diagonal, and its inverse,
// transposed, on and above it. Twin: engine.cpu.gaussian.
#include "common.cuh"

KERNEL void gaussian_scores(const double* values, const double* covariance, int width, int rows, int tile,
                            const u64* masks, double* scores) {
    constexpr int AT_ONCE = 4;
    const u64 mask = masks[blockIdx.x];
    const int k = __popcll(mask), pitch = k | 1, lane = lane_index();
    double* cells = shared_memory<double>();
    int* members = reinterpret_cast<int*>(cells + k * pitch);
    const auto factor = [=](int i, int j) -> double& { return cells[i * pitch + j]; };
    const auto inverse = [=](int i, int j) -> double& { return cells[j * pitch + i]; };
    for (int i = lane; i < k; i += 32) members[i] = nth_bit(mask, i);
    __syncwarp();

    for (int j = 0; j < k; ++j) {
        for (int i = j + lane; i < k; i += 32) {
            double rest = covariance[members[i] * width + members[j]];
            for (int p = 0; p < j; ++p) rest = fma(-factor(i, p), factor(j, p), rest);
            factor(i, j) = i == j ? 1 / sqrt(rest) : rest;
        }
        __syncwarp();
        for (int i = j + 1 + lane; i < k; i += 32) factor(i, j) *= inverse(j, j);
        __syncwarp();
    }
    for (int j = lane; j < k; j += 32) {
        for (int i = j + 1; i < k; ++i) {
            double total = 0;
            for (int p = j; p < i; ++p) total = fma(factor(i, p), inverse(p, j), total);
            inverse(i, j) = -total * inverse(i, i);
        }
    }
    __syncwarp();

    const int end = min(rows, int(blockIdx.y + 1) * tile);
    for (int row = blockIdx.y * tile + lane; row < end; row += 32) {
        double score = 0;
        for (int first = 0; first < k; first += AT_ONCE) {
            double white[AT_ONCE] = {};
            for (int j = 0; j < min(k, first + AT_ONCE); ++j) {
                const double x = __ldg(values + (members[j] * rows + row));
#pragma unroll
                for (int i = 0; i < AT_ONCE; ++i)
                    if (j <= first + i && first + i < k) white[i] = fma(inverse(first + i, j), x, white[i]);
            }
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i) score = fma(white[i], white[i], score);
        }
        scores[i64(blockIdx.x) * rows + row] = score;
    }
}
