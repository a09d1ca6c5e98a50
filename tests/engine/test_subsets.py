from math import comb

import numpy as np
import pytest
from scipy.stats import chisquare

from gpuens.engine.subsets import as_array, choose_subsets
from gpuens.errors import InputError


def masks_of(subsets):
    return as_array(subsets.take(0, len(subsets)))


def test_a_full_enumeration_includes_the_small_subsets():
    subsets = choose_subsets(21, 5)
    assert (subsets.kind, len(subsets), subsets.population) == ("all", 2**21 - 1, 2_089_605)
    assert subsets.take(10, 2**30) == range(11, 2**21)


@pytest.mark.parametrize(("width", "least", "most"), [(9, 3, 5), (9, 1, 1), (9, 8, 20), (64, 62, None), (64, 1, 2)])
def test_a_size_range_holds_each_subset_once(width, least, most):
    masks = masks_of(choose_subsets(width, least, most))
    sizes = range(least, min(most or width, width) + 1)
    assert len(set(masks.tolist())) == len(masks) == sum(comb(width, size) for size in sizes)
    assert set(np.bitwise_count(masks).tolist()) == set(sizes) and int(masks.max()) < 2**width


@pytest.mark.parametrize("width", [12, 64])
def test_a_sample_is_distinct_seeded_and_made_in_any_pieces(width):
    subsets = choose_subsets(width, 5, sample=3000, seed=1)
    masks = masks_of(subsets)
    assert len(set(masks.tolist())) == 3000 and np.bitwise_count(masks).min() >= 5
    np.testing.assert_array_equal(subsets.take(700, 900), masks[700:900])
    assert (masks_of(choose_subsets(width, 5, sample=3000, seed=2)) != masks).mean() > 0.99


def test_a_sample_is_uniform():
    draws = np.concatenate([masks_of(choose_subsets(6, 2, 4, sample=7, seed=seed)) for seed in range(1500)])
    counts = np.unique(draws, return_counts=True)[1]
    assert len(counts) == 50 and chisquare(counts).pvalue > 0.001


def test_a_sample_of_everything_is_everything():
    assert choose_subsets(10, 5, sample=10**9).kind == "all"


def test_too_many_subsets_are_refused_with_what_would_fit():
    assert len(choose_subsets(36, 5)) == 2**36 - 1
    with pytest.raises(InputError, match=r"--sample N.*--max-size 9 or less"):
        choose_subsets(60, 5)
    assert len(choose_subsets(60, 5, 9)) <= 2**36
