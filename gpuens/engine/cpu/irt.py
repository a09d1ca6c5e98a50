"""The continuous response model, fitted by EM on the members' covariance. The weights are loading / noise."""

import numpy as np

from gpuens.jit import fma, jit, list_members

_ROUNDS = 200
_LEAST_NOISE = 1e-6


@jit
def irt_weights(covariance: np.ndarray, settled: float, masks: np.ndarray) -> np.ndarray:
    """A round that changes the product of the noises by a factor under `settled`, either way, is the last."""
    width = len(covariance)
    weights = np.zeros((len(masks), width))
    members = np.empty(width, np.int64)
    block = np.empty((width, width))
    loading, precision, w, c = np.empty(width), np.empty(width), np.empty(width), np.empty(width)
    for subset, mask in enumerate(masks):
        k = list_members(mask, members)
        for i in range(k):
            loading[i] = precision[i] = 1
            for j in range(k):
                block[i, j] = covariance[members[i], members[j]]
        for _ in range(_ROUNDS):
            information = 1.0
            for i in range(k):
                w[i] = loading[i] * precision[i]
                information = fma(loading[i], w[i], information)
            sigma = 1 / information
            for i in range(k):
                w[i] *= sigma
            second_moment = sigma
            for i in range(k):
                total = 0.0
                for j in range(k):
                    total = fma(block[i, j], w[j], total)
                c[i] = total
                second_moment = fma(w[i], total, second_moment)
            change, scale = 1.0, 1 / second_moment
            for i in range(k):
                loading[i] = c[i] * scale
                noise = max(block[i, i] - loading[i] * c[i], _LEAST_NOISE * block[i, i])
                change *= noise * precision[i]
                precision[i] = 1 / noise
            if change < settled and change * settled > 1:
                break
        for i in range(k):
            weights[subset, members[i]] = loading[i] * precision[i]
    return weights
