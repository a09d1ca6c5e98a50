"""Greedy selection of members. The chosen ones get weight 1.

All rows weigh the same but for the few targets, so a weighted covariance is a multiple of the plain one plus a sum
over the targets. No step touches the other rows.
"""

import numpy as np

from gpuens.jit import fma, inline, jit, list_members

_TARGET_WEIGHT = 0.1
_LEAST_GAIN = 1e-12


@jit
def greedy_weights(
    owners: np.ndarray, values: np.ndarray, gram: np.ndarray, rows: int, masks: np.ndarray
) -> np.ndarray:
    width = len(gram)
    weights = np.zeros((len(masks), width))
    members, targets = np.empty(width, np.int64), np.empty(len(owners), np.int64)
    mean, variance, with_target, with_sum = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    for subset, mask in enumerate(masks):
        chosen = weights[subset]
        k, count = list_members(mask, members), 0
        for candidate, owner in enumerate(owners):
            targets[count] = candidate
            count += owner & mask != 0
        if count == rows:
            for a in members[:k]:
                chosen[a] = 1
            continue
        plain = 1 / (2 * (rows - 5))
        extra = _TARGET_WEIGHT - plain
        total = plain * rows + extra * count
        target_variance = _TARGET_WEIGHT * count * (1 - _TARGET_WEIGHT * count / total)
        weighting = (plain, extra, total)

        added, fit = members[0], -np.inf
        for a in members[:k]:
            on_targets = 0.0
            for target in targets[:count]:
                on_targets += values[target, a]
            mean[a] = extra * on_targets / total
            variance[a] = _covariance(a, a, values, targets[:count], gram, mean, weighting)
            with_target[a], with_sum[a] = _TARGET_WEIGHT * (on_targets - count * mean[a]), 0
            alone = with_target[a] / np.sqrt(variance[a] * target_variance)
            if alone > fit:
                added, fit = a, alone

        sum_variance = sum_with_target = 0.0
        while added >= 0:
            chosen[added] = 1
            sum_variance += 2 * with_sum[added] + variance[added]
            sum_with_target += with_target[added]
            last, added, lowest, needed = added, -1, np.inf, fit + _LEAST_GAIN
            for a in members[:k]:
                if not chosen[a]:
                    with_sum[a] += _covariance(a, last, values, targets[:count], gram, mean, weighting)
                    joint_variance = sum_variance + (2 * with_sum[a] + variance[a])
                    joint = (sum_with_target + with_target[a]) / np.sqrt(joint_variance * target_variance)
                    likeness = with_sum[a] / np.sqrt(variance[a])
                    varies = joint_variance > _LEAST_GAIN * sum_variance
                    if varies and joint > needed and likeness < lowest:
                        added, lowest, fit = a, likeness, joint
    return weights


@inline
def _covariance(
    a: int, b: int, values: np.ndarray, targets: np.ndarray, gram: np.ndarray, mean: np.ndarray, weighting: tuple
) -> float:
    plain, extra, total = weighting
    on_targets = 0.0
    for target in targets:
        on_targets = fma(values[target, a], values[target, b], on_targets)
    return plain * gram[a, b] + extra * on_targets - total * mean[a] * mean[b]
