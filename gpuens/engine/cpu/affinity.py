"""Affinity propagation on the members. A member's weight is 1 over the size of its cluster."""

import numpy as np

from gpuens.jit import ONE, inline, jit, list_members, lowest_bit

_ROUNDS = 200
_STABLE_ROUNDS = 15


@jit
def affinity_weights(similarity: np.ndarray, masks: np.ndarray) -> np.ndarray:
    width = len(similarity)
    weights = np.zeros((len(masks), width))
    members, cluster = np.empty(width, np.int64), np.empty(width, np.int64)
    room, support = np.empty((3, width * width)), np.empty(width)
    for subset, mask in enumerate(masks):
        k = list_members(mask, members)
        s = room[0, : k * k].reshape(k, k)
        for i in range(k):
            for j in range(k):
                s[i, j] = room[1, i * k + j] = similarity[members[i], members[j]] * (1 + 1e-12 * j)
        preference = _median(room[1, : k * k])
        for i in range(k):
            s[i, i] = preference
        exemplars = np.uint64(0)
        if k > 2:  # one or two members get equal weights however they are clustered
            exemplars = _propagate(s, room[1, : k * k].reshape(k, k), room[2, : k * k].reshape(k, k), support)
        cluster[:k] = 0
        if exemplars:
            _cluster(s, exemplars, cluster)
        for i in range(k):
            size = 0
            for j in range(k):
                size += cluster[j] == cluster[i]
            weights[subset, members[i]] = 1 / size
    return weights


@inline
def _median(values: np.ndarray) -> float:
    lower, upper = -np.inf, -np.inf
    for value in values:
        below = 0
        for i in range(len(values)):
            below += values[i] < value
        if below <= (len(values) - 1) // 2:
            lower = max(lower, value)
        if below <= len(values) // 2:
            upper = max(upper, value)
    return (lower + upper) / 2


@inline
def _propagate(s: np.ndarray, a: np.ndarray, r: np.ndarray, support: np.ndarray) -> np.uint64:
    """Pass availabilities `a` and responsibilities `r` until the set of exemplars is stable, and return it."""
    k = len(s)
    a[:] = 0
    r[:] = 0
    exemplars, stable = np.uint64(0), 0
    for turn in range(_ROUNDS):
        support[:k] = 0
        for i in range(k):
            first = second = -np.inf
            for j in range(k):
                value = a[i, j] + s[i, j]
                second = max(second, min(first, value))
                first = max(first, value)
            for j in range(k):
                rival = second if a[i, j] + s[i, j] == first else first
                r[i, j] = value = 0.5 * (r[i, j] + (s[i, j] - rival))
                support[j] += value if i == j else max(value, 0.0)
        found = np.uint64(0)
        for i in range(k):
            own = 0.5 * (a[i, i] - (r[i, i] - support[i]))
            for j in range(k):
                a[i, j] = 0.5 * (a[i, j] - max(max(r[i, j], 0.0) - support[j], 0.0))
            a[i, i] = own
            found |= np.uint64(own + r[i, i] > 0) << np.uint64(i)
        stable = stable + 1 if found == exemplars else 1
        exemplars = found
        if turn >= _STABLE_ROUNDS and stable >= _STABLE_ROUNDS and exemplars:
            break
    return exemplars


@inline
def _cluster(s: np.ndarray, exemplars: np.uint64, cluster: np.ndarray) -> None:
    """Give each member its nearest exemplar, move each exemplar to its cluster's centre, and assign again."""
    k = len(s)
    for refined in range(2):
        for i in range(k):
            cluster[i] = i
            if not exemplars >> np.uint64(i) & ONE:
                best, rest = -np.inf, exemplars
                while rest:
                    if s[i, lowest_bit(rest)] > best:
                        best, cluster[i] = s[i, lowest_bit(rest)], lowest_bit(rest)
                    rest &= rest - ONE
        if refined:
            return
        rest, exemplars = exemplars, np.uint64(0)
        while rest:
            best, centre = -np.inf, 0
            for j in range(k):
                if cluster[j] == lowest_bit(rest):
                    total = 0.0
                    for i in range(k):
                        total += s[i, j] if cluster[i] == cluster[j] else 0.0
                    if total > best:
                        best, centre = total, j
            exemplars |= ONE << np.uint64(centre)
            rest &= rest - ONE
