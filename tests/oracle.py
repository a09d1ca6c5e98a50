"""The procedures, one subset at a time, in NumPy, SciPy and scikit-learn. It shares no code with gpuens."""

import warnings

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.cluster import affinity_propagation
from sklearn.ensemble import IsolationForest
from sklearn.neighbors import NearestNeighbors


def normalise(name, x, reference):
    if name == "minmax":
        return (x - reference.min(axis=0)) / np.ptp(reference, axis=0)
    if name == "simple":
        mean, magnitude = np.abs(reference.mean(axis=0)), np.abs(reference).mean(axis=0)
        return x / np.where(mean > 1e-12 * magnitude, mean, magnitude)
    if name == "rank":
        return (1 + np.sign(x[:, None] - reference)).sum(axis=1) / (2 * len(reference))
    ascending = [np.sort(column) for column in reference.T]  # the constants do not depend on the order of the rows
    z = (x - [column.mean() for column in ascending]) / [column.std() for column in ascending]
    return z if name == "zscore" else z.clip(-int(name[-1]), int(name[-1]))


def combined_scores(matrix, procedure, mask):
    members = [j for j in range(len(matrix.names)) if int(mask) >> j & 1]
    combiner, _, option = procedure.partition(":")

    def columns(name, rows=matrix.scores):
        return normalise(name, rows, matrix.reference)[:, members]

    if combiner in ("max", "min", "mean", "median"):
        return getattr(np, combiner)(columns(option), axis=1)
    if combiner.startswith("pow"):
        return (np.abs(columns(option)) ** int(combiner[3])).mean(axis=1) ** (1 / int(combiner[3]))
    z, known = columns("zscore"), columns("zscore", matrix.reference)
    if combiner == "threshold":
        return np.maximum(z, int(option)).mean(axis=1)
    if combiner == "knn":
        search = NearestNeighbors(algorithm="kd_tree").fit(known)
        k = min(int(option), len(known) - (not matrix.has_reference))
        return search.kneighbors(z if matrix.has_reference else None, k)[0][:, -1]
    if combiner == "iforest":
        return -IsolationForest(random_state=int(mask) % 2**32).fit(known).score_samples(z)
    if combiner == "gaussian":
        covariance = np.atleast_2d(np.cov(known.T, bias=True)) + 1e-6 * np.eye(len(members))
        return cdist(z, np.zeros((1, len(members))), "mahalanobis", VI=np.linalg.inv(covariance))[:, 0] ** 2
    if combiner == "affinity":
        return affinity(z)
    return greedy(columns("minmax")) if combiner == "greedy" else irt(matrix.scores[:, members])


class NoNoise(np.random.RandomState):
    def standard_normal(self, size):
        return np.zeros(size)


def affinity(z):
    similarity = -cdist(z.T, z.T, "sqeuclidean") * (1 + 1e-12 * np.arange(z.shape[1]))
    with warnings.catch_warnings(action="ignore"):
        _, clusters = affinity_propagation(similarity, random_state=NoNoise())
    return np.mean([z[:, clusters == cluster].mean(axis=1) for cluster in set(clusters)], axis=0)


def greedy(x):
    target = np.zeros(len(x))
    target[np.argsort(-x, axis=0, kind="stable")[:5].ravel()] = 1
    if target.all():
        return x.mean(axis=1)
    weights = np.where(target, 1 / 10, 1 / (2 * (len(x) - 5)))

    def correlation(a, b):
        if min(np.ptp(a), np.ptp(b)) < 1e-12:  # the mean of x and its mirror image is constant but for rounding
            return 0
        covariance = np.cov(a, b, aweights=weights, bias=True)
        return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])

    chosen = [max(range(x.shape[1]), key=lambda j: correlation(x[:, j], target))]
    while True:
        mean = x[:, chosen].mean(axis=1)
        others = sorted(set(range(x.shape[1])) - set(chosen), key=lambda j: correlation(x[:, j], mean))
        needed = correlation(mean, target) + 1e-12
        better = next((j for j in others if correlation(x[:, [*chosen, j]].mean(axis=1), target) > needed), None)
        if better is None:
            return mean
        chosen.append(better)


def irt(x):
    p = 0.0001 + 0.9998 * (x - x.min(axis=0)) / np.ptp(x, axis=0)
    u = np.log(p / (1 - p))
    covariance = np.atleast_2d(np.cov(u.T, bias=True))
    loading = noise = np.ones(x.shape[1])
    for _ in range(200):
        sigma = 1 / (1 + (loading**2 / noise).sum())
        w = sigma * loading / noise
        c = covariance @ w
        loading, before = c / (w @ c + sigma), noise
        noise = np.maximum(covariance.diagonal() - loading * c, 1e-6 * covariance.diagonal())
        if len(x) / 2 * abs(np.log(noise).sum() - np.log(before).sum()) < 0.01:
            break
    return (u * (loading / noise)).sum(axis=1)
