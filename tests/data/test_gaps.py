import numpy as np
import pytest

from gpuens.data.gaps import Tail, is_gross

TAILS = {
    "normal": lambda random, rows: random.normal(size=rows),
    "lognormal": lambda random, rows: random.lognormal(size=rows),
    "power law": lambda random, rows: random.pareto(2, rows),
    "counts": lambda random, rows: random.poisson(3, rows).astype(float),
}


@pytest.mark.parametrize("rows", [20, 1000])
@pytest.mark.parametrize("tail", TAILS)
def test_gaps_arise_by_chance_no_more_often_than_the_level(tail, rows):
    random = np.random.default_rng(0)
    assert np.mean([is_gross(TAILS[tail](random, rows), 0.1).any() for _ in range(500)]) <= 0.1


@pytest.mark.parametrize(("rows", "planted"), [(20, [90]), (1000, [15]), (1000, [9, 9.1, 40, 1e9]), (1000, [30] * 50)])
def test_gross_values_do_not_hide_each_other(rows, planted):
    values = np.r_[planted, np.random.default_rng(1).normal(size=rows)]
    assert np.flatnonzero(is_gross(values, 0.1)).tolist() == list(range(len(planted)))


def test_a_large_group_is_not_gross_and_too_few_values_set_no_limit():
    assert not is_gross(np.random.default_rng(0).normal(size=1000) + 50 * (np.arange(1000) < 300), 0.1).any()
    assert Tail.of(np.zeros(50)).gross_limit(0.1) == Tail.of(np.arange(6.0)).gross_limit(0.1) == np.inf
