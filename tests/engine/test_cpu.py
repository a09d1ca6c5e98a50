"""The CPU backend against scikit-learn, SciPy and NumPy."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import average_precision_score, roc_auc_score

from gpuens import PROCEDURES, ScoreMatrix, evaluate
from gpuens.engine import cost
from gpuens.engine.cpu import counting, extreme, gaps, keys, routes
from gpuens.engine.cpu.knn_packets import packets_pay
from gpuens.engine.cpu.scorers import make_scorer
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.procedures.registry import resolve
from gpuens.vectors import LANES
from tests import oracle
from tests.matrices import KINDS, make_matrix, some_masks

DETERMINISTIC = [*(name for name in PROCEDURES if name != "iforest"), "mean:rank", "max:rank", "median:rank"]


def auc_range(labels, scores):
    """The least and greatest AUC if scores within float64 rounding of each other may fall either way."""
    gaps = scores[labels == 1, None] - scores[labels == 0]
    noise = 1e-13 * np.maximum(np.abs(scores[labels == 1, None]), np.abs(scores[labels == 0])) + 1e-15
    return (gaps > noise).mean(), (gaps >= -noise).mean()


def scores_of(matrix, procedures, masks, seed=0):
    """The backend's combined scores, in the matrix's row order."""
    problem, procedures = Problem(matrix, seed=seed), resolve(procedures)
    scores = np.empty((len(procedures), len(masks), problem.rows))
    make_scorer(problem, procedures)(np.asarray(masks, np.uint64), scores)
    return scores[:, :, np.argsort(problem.row_order)]


@pytest.mark.parametrize(
    "matrix",
    [
        *(make_matrix(kind) for kind in KINDS),
        make_matrix("smooth", 21, 9, 9, None),
        make_matrix("smooth", 2, 2, 5, 2),
        make_matrix("heavy_tails", 3, 4, 7, 3),
        make_matrix("smooth", 30, 30, 64, 140),
    ],
    ids=repr,
)
def test_auc_of_every_procedure(matrix):
    masks = some_masks(matrix, 9)
    found = evaluate(matrix, DETERMINISTIC, masks, "cpu")
    for name, row in zip(DETERMINISTIC, found, strict=True):
        for mask, auc in zip(masks, row, strict=True):
            scores = oracle.combined_scores(matrix, name, mask)
            low, high = auc_range(matrix.labels, scores)
            if name.startswith(("max", "min")):
                low = high = roc_auc_score(matrix.labels, scores)
            assert low - 1e-12 <= auc <= high + 1e-12, f"{name}, mask {mask:#x}"


@pytest.mark.parametrize("metric", ["auc", "ap"])
@pytest.mark.parametrize("rows", [2, 7, 8, 9, 16, 17, 33, 100, 129, 257, 700, 1025, 4100, 32768])
def test_counting_is_exact(rows, metric):
    random = np.random.default_rng(rows)
    anomalies = rows // 2 if rows == 32768 else random.integers(1, rows)
    labels, x = np.arange(rows) < anomalies, random.normal(size=(19, rows))
    x[1], x[2], x[3], x[4] = x[1].round(), (30 * x[2]).round(), x[3].clip(-0.1, 0.3), 1 + 1e-12 * x[4].round(1)
    x[5], x[6], x[7], x[8] = 1e200 * x[5], 1e-200 * x[6], np.copysign(0, x[7]), x[8].round() + 1e-10 * (x[9] > 1)
    problem = Problem(ScoreMatrix(x[:1].T, labels), metric)
    x[11, ::3], x[12], x[13, -1] = x[11, 0] + 1e-9 * x[10, ::3].round(), np.exp(20 * x[12]), x[13, 0] - 1e-11
    x[14, 1::7], x[15] = (
        x[14, 0] + 1e-9 * (np.arange(len(x[14, 1::7])) < 3),
        (3 * x[15]).round() / 10 + 0.1 * (x[16] > 0),
    )
    x[17, :: max(1, rows // 9)] = 0.5 + 1e-10 * x[18, :: max(1, rows // 9)].round()
    counts = gaps.count_by_gaps(problem, x)
    for chosen in [np.arange(19), *(np.where(np.arange(LANES) == at % LANES, at, 0) for at in range(19))]:
        for wide_turns in (0, 9) if rows >= LANES else ():  # one kind's doubts must not send the others to wide keys
            room = counting.Room.of(problem)
            room.wide_turns[0] = wide_turns
            np.testing.assert_array_equal(counting.count(problem, x[chosen], room), counts[chosen])
    expected = [(roc_auc_score if metric == "auc" else average_precision_score)(labels, row) for row in x]
    np.testing.assert_allclose(counts / problem.scale, expected, rtol=0, atol=1e-11)
    assert problem.singles[0] == counts[0]


@pytest.mark.parametrize(
    ("levels", "scale", "is_wide", "is_settled"),
    [(0, 1, False, True), (1, 1, False, True), (20, 1, True, True), (20, 1e70, True, True), (20, 1e80, True, False)],
)
def test_only_many_ties_take_wide_keys_and_only_extreme_ones_are_left(levels, scale, is_wide, is_settled):
    labels, x = np.arange(200) < 80, np.random.default_rng(0).normal(size=(LANES, 200))
    x[:, :levels] = x[:, 200 - levels :] = np.arange(levels)
    x[:, 50] *= scale
    problem = Problem(ScoreMatrix(x[:1].T, labels))
    room, counts = counting.Room.of(problem), np.empty(LANES, np.int64)
    counting.count_by_keys(x, room, counts)
    assert bool(room.wide_turns[0]) == is_wide
    expected = [round(roc_auc_score(labels, row) * problem.scale) for row in x]
    assert counts.tolist() == (expected if is_settled else [counting.UNSETTLED] * LANES)


@pytest.mark.parametrize("metric", ["auc", "ap"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("width", "group_bits"), [(9, 7), (9, 4), (10, 3), (5, 7), (3, 7), (40, 5)])
def test_every_route_of_the_closed_forms_gives_one_count(width, group_bits, kind, metric):
    problem = Problem(make_matrix(kind, 45, 60, width), metric)
    problem.group_bits, workshop = group_bits, routes.Workshop(problem, 1)
    procedures = resolve("mean:*,pow3:*,pow4:simple,threshold:1,median:*,min:*,mean:rank")
    consecutive = np.resize(np.arange(1, 1 << min(problem.width, 9), dtype=np.uint64), 300)
    for masks in (
        consecutive,
        consecutive | np.uint64(1 << problem.width - 1),
        np.resize(some_masks(problem.matrix, 50), 50),
    ):
        for share in routes.side_by_side(procedures):
            together, alone = np.empty((2, len(share), len(masks)), np.int64)
            workshop.counter(share)(masks, together)
            for procedure, expected, own in zip(share, together, alone, strict=True):
                workshop.counter([procedure])(masks, own[None])
                scores = np.empty((1, len(masks), problem.rows))
                make_scorer(problem, [procedure])(masks, scores)
                np.testing.assert_array_equal([expected, own], [gaps.count_by_gaps(problem, scores[0])] * 2)


@pytest.mark.parametrize("edge", [2.0**-250, 2.0**250, 5e-324])
def test_wide_keys_at_the_ends_of_their_range(edge):
    near = [0, np.nextafter(edge, 0), edge, np.nextafter(edge, np.inf)]
    labels, random = np.arange(60) < 25, np.random.default_rng(0)
    for values in (near[:2], near[::2], near[::3], near):
        x = random.choice(values, (LANES, 60)) * random.choice([-1, 1], (LANES, 60))
        problem = Problem(ScoreMatrix(labels[:, None] * 1.0, labels))
        room = counting.Room.of(problem)
        room.wide_turns[0] = 9
        assert counting.count(problem, x, room) / problem.scale == pytest.approx([roc_auc_score(labels, r) for r in x])


@pytest.mark.parametrize("anomalies", [1, 3, 1000, 32767])
def test_precisions_by_multiplying_are_those_by_dividing(anomalies):
    rows, unit = 32768, 2.0 ** (52 - anomalies.bit_length())
    flagged, (leading, rest) = np.arange(rows, 0, -1), keys.precision_factors(rows, unit).T
    found = np.random.default_rng(0).integers(0, np.minimum(flagged, anomalies), (30, rows), endpoint=True)
    np.testing.assert_array_equal(found * leading + found * rest, found * unit / flagged)


def test_a_million_rows():
    matrix = make_matrix("ties", 400_000, 600_000, 2)
    expected = roc_auc_score(matrix.labels, oracle.combined_scores(matrix, "max:zscore", 3))
    assert evaluate(matrix, "max:zscore", [3], "cpu")[0, 0] == pytest.approx(expected, abs=1e-12)


def test_rows_with_equal_terms_tie():
    half = make_matrix("heavy_tails", width=16)
    twice = ScoreMatrix(np.tile(half.scores, (2, 1)), np.repeat([0, 1], len(half.scores)), half.reference)
    assert (evaluate(twice, PROCEDURES, some_masks(twice, 11), "cpu") == 0.5).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("masks", [range(1, 512), range(37, 300), range(511, 512)], ids=str)
def test_the_transform_equals_the_direct_route(kind, masks, monkeypatch):
    monkeypatch.setattr(extreme, "CUBE_BITS", 7)
    monkeypatch.setattr(cost, "transform_pays", lambda *arguments: True)
    arguments = Problem(make_matrix(kind, width=9)), resolve("max:*,min:*")
    values = Engine("cpu").values
    np.testing.assert_array_equal(values(*arguments, masks), values(*arguments, np.array(masks, np.uint64)))


def test_the_transform_beyond_one_cache_block():
    matrix = make_matrix("ties", width=17)
    masks = some_masks(matrix, 200)
    assert cost.transform_pays(Problem(matrix), resolve("min:clip1")[0], 2**17)
    np.testing.assert_array_equal(evaluate(matrix, "min:clip1")[:, masks], evaluate(matrix, "min:clip1", masks))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reference", [2, 11, 12, 100, 101, 102, 129, 700, 3000, None])
def test_neighbour_distances(kind, reference):
    matrix, masks = make_matrix(kind, 20, 110, 4, reference), [1, 2, 3, 15, 14, 4]
    masks = [mask for mask in masks if mask < 1 << len(matrix.names)]
    for name, found in zip(resolve("knn:*"), scores_of(matrix, "knn:*", masks), strict=True):
        expected = [oracle.combined_scores(matrix, name.name, mask) for mask in masks]
        np.testing.assert_allclose(np.sqrt(found), expected, rtol=1e-12)
        np.testing.assert_array_equal(scores_of(matrix, name.name, masks[2:4])[0], found[2:4])  # few go another way


@pytest.mark.parametrize(
    ("kind", "reference"), [("smooth", 600), ("heavy_tails", 40), ("duplicates", 100), ("ties", 3)]
)
def test_forest_scores_are_distributed_as_scikit_learns(kind, reference):
    from sklearn.ensemble import IsolationForest

    matrix = make_matrix(kind, reference=reference, width=3)
    z, known = (oracle.normalise("zscore", x, matrix.reference) for x in (matrix.scores, matrix.reference))
    expected = np.log2(-IsolationForest(n_estimators=1000, random_state=0).fit(known).score_samples(z))
    forest, everyone = Problem(matrix).statistics.forest, 2 ** len(matrix.names) - 1
    paths = np.array([scores_of(matrix, "iforest", [everyone], seed)[0, 0] for seed in range(40)])
    found = paths / 100 / forest.remaining_path[forest.rows]
    standard_error = found.std(axis=0, ddof=1) * np.sqrt(1 / 40 + 1 / 10)  # of our 40 forests and their 10
    assert (np.abs(found.mean(axis=0) - expected) <= 4 * standard_error + 1e-5).all()


def test_groups():
    matrix = make_matrix(width=7)
    order = Problem(matrix, seed=4).statistics.group_order
    z = oracle.normalise("zscore", matrix.scores, matrix.reference)
    for mask, size in ((0b1111111, 3), (0b1010110, 2), (0b100, 1)):
        members = [j for j in order if mask >> j & 1]
        groups = [z[:, members[start : start + size]] for start in range(0, len(members), size)]
        aom, moa = (scores_of(matrix, name, [mask], 4)[0, 0] for name in ("aom:zscore", "moa:zscore"))
        np.testing.assert_allclose(aom, np.mean([group.max(axis=1) for group in groups], axis=0))
        np.testing.assert_allclose(moa, np.max([group.mean(axis=1) for group in groups], axis=0))


def test_results_do_not_depend_on_batching_or_cores(monkeypatch):
    matrix, names = make_matrix("ties", width=8), [*PROCEDURES, "aom:rank"]
    whole = evaluate(matrix, names, backend="cpu", jobs=1)
    assert np.isnan(whole[:, 0]).all() and np.isfinite(whole[:, 1:]).all()
    monkeypatch.setattr("gpuens.engine.cpu.backend._INLINE_SECONDS", 1e-5)
    monkeypatch.setattr("gpuens.engine.engine._COUNTS_PER_CALL", 1000)
    masks = np.random.default_rng(0).permutation(255) + 1
    np.testing.assert_array_equal(evaluate(matrix, names, masks, "cpu", jobs=3), whole[:, masks])


def test_random_procedures_follow_the_seed_and_the_members_names():
    matrix, names = make_matrix(anomalies=60, normals=60), "iforest,aom:zscore"
    members = matrix.take(detectors=["d1", "d2", "d4", "d5"])
    first = evaluate(matrix, names, [0b110110], "cpu", seed=1)
    np.testing.assert_array_equal(evaluate(members, names, [15], "cpu", seed=1), first)
    others = np.hstack([evaluate(matrix, names, [0b110110], "cpu", seed=seed) for seed in range(2, 8)])
    assert (others != first).any(axis=1).all()


@pytest.mark.parametrize("metric", ["auc", "ap"])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reference", [40, 1500, None])
def test_neighbours_in_float32_give_the_counts_of_float64(kind, reference, metric):
    matrix = make_matrix(kind, 70, 110, 7, reference)
    problem, procedures = Problem(matrix, metric), resolve("knn:*")
    for masks in (np.arange(3, 64, dtype=np.uint64), some_masks(matrix, 21)):
        exact = np.empty((5, len(masks), problem.rows))
        make_scorer(problem, procedures)(masks, exact)
        expected = np.array([gaps.count_by_gaps(problem, scores) for scores in exact]) / problem.scale
        np.testing.assert_array_equal(Engine("cpu", 1).values(problem, procedures, masks), expected)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("reference", "names"), [(102, "knn:*"), (700, "knn:100"), (None, "knn:*"), (300, "knn:3")])
def test_neighbour_distances_of_a_cube_of_masks(kind, reference, names):
    matrix, masks = make_matrix(kind, 10, 10 if reference else 100, 7, reference), np.arange(67, 128, dtype=np.uint64)
    assert packets_pay(masks, len(matrix.reference))
    z, known = (Problem(matrix).statistics.normaliser("zscore")(x.T).T for x in (matrix.scores, matrix.reference))
    members = masks[:, None] >> np.arange(7, dtype=np.uint64) & 1 == 1
    ascending = np.sort([cdist(z[:, held], known[:, held], "sqeuclidean") for held in members])
    for name, found in zip(resolve(names), scores_of(matrix, names, masks), strict=True):
        np.testing.assert_allclose(found, ascending[:, :, name.neighbour - bool(reference)], rtol=1e-12)


def test_neighbours_beyond_the_range_of_float32():
    random = np.random.default_rng(0)
    reference = np.r_[random.normal(size=(150, 2)), 1e-25 * random.normal(size=(150, 2))]
    scores = random.normal(size=(60, 2)) * 10.0 ** random.integers(-28, 28, size=(60, 1))
    matrix = ScoreMatrix(scores, np.arange(60) % 2, np.r_[reference, -reference])
    for name, found, auc in zip(
        resolve("knn:*"), scores_of(matrix, "knn:*", [3] * 4), evaluate(matrix, "knn:*", [3] * 4), strict=True
    ):
        z, known = (Problem(matrix).statistics.normaliser("zscore")(x.T).T for x in (matrix.scores, matrix.reference))
        np.testing.assert_allclose(np.sqrt(found[0]), np.sort(cdist(z, known))[:, name.neighbour - 1], rtol=1e-12)
        assert auc[0] == pytest.approx(roc_auc_score(matrix.labels, found[0]), abs=1e-12)


@pytest.mark.parametrize("metric", ["auc", "ap"])
@pytest.mark.parametrize("kind", KINDS)
def test_tiles_give_the_counts_of_whole_rows(kind, metric, monkeypatch):
    matrix, names = make_matrix(kind, 25, 700, 9), "mean:zscore,pow3:clip1,median:minmax,min:rank,gaussian"
    masks = np.r_[np.arange(40, 90, dtype=np.uint64), some_masks(matrix, 30)]
    monkeypatch.setattr(cost, "counts_by_sorting", lambda problem: True)
    whole = evaluate(matrix, names, masks, "cpu", metric=metric)
    monkeypatch.setattr(cost, "counts_by_sorting", lambda problem: False)
    monkeypatch.setattr(routes, "_TILE_ROWS", 96)
    monkeypatch.setattr(routes, "_TILED_TOGETHER", 19)
    np.testing.assert_array_equal(evaluate(matrix, names, masks, "cpu", metric=metric), whole)


@pytest.mark.parametrize("procedure", ["median:zscore", "median:simple", "max:zscore", "min:clip2"])
def test_votes_give_one_auc_in_any_row_order(procedure):
    random, labels = np.random.default_rng(0), np.arange(300) % 10 == 0
    votes = ((random.normal(size=(300, 5)) + labels[:, None]).argsort(axis=0).argsort(axis=0) >= 230) * 1.0
    right = roc_auc_score(labels, getattr(np, procedure.partition(":")[0])(votes, axis=1))
    for order in (random.permutation(300) for _ in range(8)):
        assert evaluate(ScoreMatrix(votes[order], labels[order]), procedure, [31], "cpu") == pytest.approx(
            right, abs=1e-12
        )


@pytest.mark.parametrize("kind", ["ties", "duplicates"])
def test_a_named_subset_has_one_value_in_any_column_order(kind):
    matrix, names = make_matrix(kind, 30, 40, 9), [*PROCEDURES, "aom:rank"]
    order = np.random.default_rng(1).permutation(9)
    shuffled = matrix.take(None, [matrix.names[at] for at in order])
    masks = np.arange(512)
    original = (masks[:, None] >> np.arange(9) & 1) @ (1 << order)
    expected = evaluate(matrix, names, backend="cpu")[:, original]
    np.testing.assert_array_equal(evaluate(shuffled, names, backend="cpu"), expected)
    np.testing.assert_array_equal(evaluate(shuffled, names, masks[:0:-7], "cpu"), expected[:, :0:-7])


def test_the_other_number_of_lanes_gives_the_same_counts(tmp_path):
    script = """if True:
        import sys, numpy, gpuens
        from tests.matrices import make_matrix
        matrix = make_matrix("ties", 60, 75, 6, 300)
        found = [gpuens.evaluate(matrix, "mean:clip1,knn:5", backend="cpu", metric=metric) for metric in ("auc", "ap")]
        numpy.save(sys.argv[1], found)
    """
    for lanes in ("8", "16"):
        subprocess.run(
            [sys.executable, "-c", script, tmp_path / lanes], env=os.environ | {"GPUENS_LANES": lanes}, check=True
        )
    np.testing.assert_array_equal(np.load(tmp_path / "8.npy"), np.load(tmp_path / "16.npy"))


@pytest.mark.parametrize("seed", range(8))
def test_greedy_never_follows_the_rounding_of_a_mirrored_pair(seed):
    plain = make_matrix(width=3, seed=seed)
    scores, reference = (np.hstack([x, -x[:, :2]]) for x in (plain.scores, plain.reference))
    matrix = ScoreMatrix(scores, plain.labels, reference)
    masks = np.arange(1, 32)
    expected = [average_precision_score(matrix.labels, oracle.combined_scores(matrix, "greedy", m)) for m in masks]
    np.testing.assert_allclose(evaluate(matrix, "greedy", masks, metric="ap")[0], expected, atol=1e-9)


def test_loops_compiled_in_other_processes_serve_this_one(tmp_path):
    program = """
import numpy as np
from gpuens.engine.cpu import gaps, irt, warming
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.procedures.registry import resolve
from tests.matrices import make_matrix
with warming.compiling(resolve("irt"), 2):
    pass
Engine("cpu").values(Problem(make_matrix()), resolve("irt"), np.array([3, 5, 6], np.uint64))
for loop in (irt.irt_weights, gaps.add_normals):
    assert loop.stats.cache_hits and not loop.stats.cache_misses
"""
    settings = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program], env=settings, cwd=Path(__file__).parents[2], check=True)
