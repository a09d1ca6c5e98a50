"""Scoring on a real Dask cluster on loopback."""

import time

import numpy as np
import psutil
import pytest

import gpuens

pytest.importorskip("distributed")

from gpuens.clusters import local_cluster

Y = np.repeat([0, 1], [100, 15])
X = np.random.default_rng(0).normal(size=(115, 4)) + 2 * Y[:, None]


def test_a_cluster_gives_the_local_columns_and_keeps_the_limits():
    class Noisy:
        pause = 0

        def fit(self, rows):
            time.sleep(self.pause)

        def decision_function(self, rows):
            return rows.sum(axis=1) + np.random.random(len(rows))  # noqa: NPY002

    class Slow(Noisy):
        pause = 60

    local = gpuens.score(X, Y, detectors=[Noisy()], jobs=1, cache=False)
    with local_cluster([{}]) as client:
        remote = gpuens.score(X, Y, detectors=[Slow(), Noisy()], timeout=1, cache=False, scheduler=client)
        assert list(client.run(lambda: len(psutil.Process().children())).values()) == [0]
    assert remote.digest() == local.digest()
    assert remote.left_out == {"slow": "it took over 1 s, its timeout"}
