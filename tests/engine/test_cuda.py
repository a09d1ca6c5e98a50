"""The CUDA backend gives exactly the CPU's counts, on every size path. test_cpu.py ties the CPU to scikit-learn."""

import threading

import numpy as np
import pytest

from gpuens import PROCEDURES, ScoreMatrix, evaluate
from gpuens.engine.cost import Slowdown
from gpuens.engine.cpu.scorers import make_scorer
from gpuens.engine.cuda import card, counting
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.errors import BackendError, InputError
from gpuens.procedures.registry import resolve
from tests.matrices import KINDS, make_matrix, some_masks

T4 = Slowdown(4, 130)
EXTRAS = ("mean:rank", "median:rank", "aom:zscore", "moa:clip1")


def assert_same(matrix, procedures, masks, **options):
    names = [procedure.name for procedure in resolve(procedures)]
    masks = some_masks(matrix, masks) if isinstance(masks, int) else masks
    masks = masks if isinstance(masks, range) else masks.astype(np.uint64)
    problem = Problem(matrix, **options)
    expected, found = (Engine(backend).values(problem, resolve(names), masks) for backend in ("cpu", "cuda"))
    wrong = [
        f"{names[i]} mask {masks[j]:#x}: {found[i, j]} != {expected[i, j]}" for i, j in np.argwhere(found != expected)
    ]
    assert not wrong, f"{len(wrong)} differ on {matrix}: {wrong[:5]}"


@pytest.mark.parametrize("metric", ["auc", "ap"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_procedure(cuda, kind, metric):
    assert_same(make_matrix(kind), PROCEDURES + EXTRAS, 9, metric=metric, seed=3)


@pytest.mark.parametrize(("anomalies", "normals", "width", "reference"), [(1, 1, 1, 2), (2, 2, 6, 2), (9, 3, 4, None)])
def test_tiny_matrices(cuda, anomalies, normals, width, reference):
    assert_same(make_matrix("smooth", anomalies, normals, width, reference), PROCEDURES, 5)


@pytest.mark.parametrize("kind", ["smooth", "close"])
@pytest.mark.parametrize(
    ("anomalies", "normals", "masks"),
    [(20, 21, 37), (90, 47, 19), (125, 130, 9), (150, 700, 5), (380, 370, 3), (1025, 1030, 2), (4000, 3100, 2)],
)
def test_key_shapes(cuda, kind, anomalies, normals, masks):
    assert_same(make_matrix(kind, anomalies, normals), "mean:zscore,pow2:clip1", masks)


@pytest.mark.parametrize("kind", ["smooth", "duplicates", "close"])
@pytest.mark.parametrize(("anomalies", "normals", "masks"), [(20, 21, 37), (90, 47, 19), (160, 700, 5), (2048, 130, 3)])
def test_key_shapes_for_average_precision(cuda, kind, anomalies, normals, masks):
    assert_same(make_matrix(kind, anomalies, normals), "mean:zscore,pow2:clip1", masks, metric="ap")


@pytest.mark.parametrize("metric", ["auc", "ap"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_route_for_many_ties(cuda, monkeypatch, kind, metric):
    monkeypatch.setattr(counting, "_MANY_TIES", -1)
    assert_same(make_matrix(kind, 150, 170), "mean:zscore,mean:clip1,pow4:zscore,threshold:0", 9, metric=metric)


@pytest.mark.parametrize("sign", [1, -1])
def test_scores_that_share_a_key_keep_their_order(cuda, monkeypatch, sign):
    monkeypatch.setattr(counting, "_MANY_TIES", -1)
    keys = np.r_[1, 1.5, 2 + 2.0**-22 * np.arange(0, 296, 2)]
    offsets = np.random.default_rng(0).choice([-(2.0**-24), -(2.0**-51), 0, 2.0**-51, 2.0**-24], (2, len(keys)))
    scores = sign * (keys + offsets * np.where(keys > 2, 2, 1)).reshape(-1, 1)
    matrix = ScoreMatrix(scores, np.arange(len(scores)) < len(keys), np.array([[0.0], [1.0]]))
    assert_same(matrix, "mean:minmax", 1)


@pytest.fixture
def slow_float64(cuda, monkeypatch):
    """Take the routes of a card whose float64 is slow."""
    opened = card.open_card

    def open_card(gigabytes):
        device = opened(gigabytes)
        monkeypatch.setattr(device, "slowdown", T4)
        return device

    monkeypatch.setattr(card, "open_card", open_card)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reference", [101, 300, 1729, None])
def test_neighbours_in_float32_first(slow_float64, kind, reference):
    matrix = make_matrix(kind, 4, 5 if reference else 100, 5, reference)
    assert_same(matrix, "knn:*", np.arange(1, 32, 1 if reference in (101, 300) else 9))


def test_float32_finds_the_very_distances_and_leaves_few_rows_to_float64(host, monkeypatch):
    problem, masks = Problem(make_matrix("smooth", 10, 10, 8, 300)), np.arange(200, 240, dtype=np.uint64)
    scores, queued, launch = [], [], host.launch

    def watched(kernel, *arguments):
        launch(kernel, *arguments)
        if kernel.name == "knn_redo":
            scores.append(host.download(arguments[-3]))
            queued.append(host.download(arguments[-2])[0])

    monkeypatch.setattr(host, "slowdown", T4)
    monkeypatch.setattr(host, "launch", watched)
    Engine("cuda").values(problem, resolve("knn:*"), masks)
    make_scorer(problem, resolve("knn:*"))(masks, exact := np.empty((5, 40, 20)))
    np.testing.assert_array_equal(np.hstack(scores), exact)
    assert sum(queued) < 0.02 * 40 * 20


def test_totals_are_in_the_matrixs_order_of_columns(cuda):
    matrix = make_matrix("ties", width=7).take(None, ["d3", "d0", "d6", "d1", "d5", "d2", "d4"])
    procedures, masks = resolve("mean:clip1"), np.arange(128)
    values = evaluate(matrix, "mean:clip1", backend="cpu")[0]
    best = sorted(range(1, 128), key=lambda mask: (-values[mask], mask.bit_count(), mask))[:10]
    for backend in ("cpu", "cuda"):
        engine, problem = Engine(backend), Problem(matrix)
        first, second = (engine.summarise(problem, procedures, part, (1, 7)) for part in (range(1, 50), range(50, 128)))
        summary = first.summaries["mean:clip1"] + second.summaries["mean:clip1"]
        holding = masks >> np.arange(7)[:, None] & 1
        np.testing.assert_allclose(summary.pair_auc, (holding * np.nan_to_num(values)) @ holding.T)
        np.testing.assert_allclose(summary.detector_auc.sum(axis=0), holding @ np.nan_to_num(values))
        assert summary.top_mask.tolist() == best
        kept = engine.summarise(problem, procedures, range(20, 90), (1, 7), keep=True).auc["mean:clip1"]
        np.testing.assert_array_equal(kept, values[20:90])


@pytest.mark.parametrize("metric", ["auc", "ap"])
def test_more_rows_than_shared_memory_holds(cuda, metric):
    matrix = make_matrix("ties", 16500, 17000, 3)
    assert counting.key_shape(16500) is None
    assert_same(matrix, "mean:zscore,gaussian", 2, metric=metric)


def test_narrow_tables(cuda, monkeypatch):
    monkeypatch.setattr("gpuens.engine.problem._TABLE_BYTES", 1)
    assert_same(make_matrix("ties"), "mean:clip1,min:zscore", 12)


@pytest.mark.parametrize("width", [22, 64])
def test_wide_pools(cuda, width):
    procedures = "mean:clip1,max:minmax,median:zscore,aom:zscore,knn:3,gaussian,affinity,greedy,irt,iforest"
    assert_same(make_matrix("smooth", width=width, reference=130), procedures, 4)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("reference", [3, 11, 40, 100, 101, 200, 1700, 1729])
def test_neighbours(cuda, kind, reference):
    assert_same(make_matrix(kind, 4, 5, 5, reference), "knn:*", np.arange(1, 32, 1 if reference < 1000 else 7))


@pytest.mark.parametrize("kind", ["smooth", "duplicates"])
@pytest.mark.parametrize("normals", [82, 83, 110])
def test_neighbours_without_a_reference(cuda, kind, normals):
    assert_same(make_matrix(kind, 18, normals, 4, None), "knn:100,knn:1,knn:10", 3)


@pytest.mark.parametrize(
    ("kind", "metric"), [*((kind, "auc") for kind in KINDS), ("duplicates", "ap"), ("close", "ap")]
)
@pytest.mark.parametrize("reference", [3, 50, 101, 310])
def test_neighbours_of_consecutive_masks(slow_float64, kind, metric, reference):
    assert_same(make_matrix(kind, 4, 5, 7, reference), "knn:*", range(1 if reference < 100 else 61, 99), metric=metric)


@pytest.mark.parametrize(("kind", "normals"), [("duplicates", 12), ("smooth", 83), ("duplicates", 84)])
def test_neighbours_of_consecutive_masks_without_a_reference(slow_float64, kind, normals):
    assert_same(make_matrix(kind, 18, normals, 6, None), "knn:*", range(32, 64))


@pytest.mark.parametrize("reference", [30, 150])
def test_neighbours_of_consecutive_masks_beyond_the_range_of_float32(slow_float64, reference):
    random = np.random.default_rng(0)
    known = random.normal(size=(reference, 6)) * np.tile([[1], [1e-25]], (reference // 2, 1))
    scores = random.normal(size=(16, 6)) * 10.0 ** np.repeat([-28, -24, -19, -14, 0, 17, 18, 27], 2)[:, None]
    assert_same(ScoreMatrix(scores, np.arange(16) % 2, np.r_[known, -known]), "knn:*", range(32, 64))


@pytest.mark.parametrize("reference", [60, 850])
@pytest.mark.parametrize("kind", ["smooth", "heavy_tails", "duplicates"])
def test_rough_distances_keep_their_bound_and_few_are_redone(host, monkeypatch, kind, reference):
    problem, masks = Problem(make_matrix(kind, 3, 4, 9, reference)), range(416, 480)
    seen, launch = [], host.launch

    def watched(kernel, *arguments):
        launch(kernel, *arguments)
        if kernel.name == "knn_sift":
            seen.extend([host.download(arguments[-4]), host.download(arguments[-2])[0]])

    monkeypatch.setattr(host, "slowdown", T4)
    monkeypatch.setattr(host, "launch", watched)
    Engine("cuda").values(problem, resolve("knn:*"), masks)
    make_scorer(problem, resolve("knn:*"))(np.array(masks, np.uint64), exact := np.empty((5, 64, 7)))
    rough, redone = seen
    assert (np.abs(rough - exact) <= exact * (np.bitwise_count(masks)[:, None] + 3) * 2.0**-24).all()
    assert kind != "smooth" or redone < 5


@pytest.mark.parametrize(("kind", "normals", "reference"), [("duplicates", 600, 50), ("ties", 24, 300)])
def test_forests(cuda, kind, normals, reference):
    assert_same(make_matrix(kind, 13, normals, 4, reference), "iforest", 3)


@pytest.mark.parametrize(
    ("width", "metric", "masks"), [(11, "auc", range(1, 2048)), (6, "ap", range(5, 60)), (64, "auc", 140)]
)
def test_summaries(cuda, width, metric, masks):
    matrix = make_matrix("ties", 5, 7, width)
    masks = some_masks(matrix, masks) if isinstance(masks, int) else masks
    arguments = (Problem(matrix, metric), resolve("mean:zscore,max:minmax"), masks, (3, width - 1))
    assert_same_summaries(Engine("cuda").summarise(*arguments), Engine("cpu").summarise(*arguments))


def assert_same_summaries(found, expected):
    for name, summary in expected.summaries.items():
        for field, value in vars(summary).items():
            tolerance = 1e-12 if field in ("measures", "detector_auc", "pair_auc") else 0
            actual = getattr(found.summaries[name], field)
            if tolerance:
                np.testing.assert_allclose(actual, value, tolerance, 1e-10, err_msg=f"{name} {field}")
            else:
                np.testing.assert_array_equal(actual, value, f"{name} {field}")


@pytest.mark.parametrize("masks", [range(1, 64), np.array([5, 9], np.uint64)], ids=["consecutive", "scattered"])
def test_the_first_work_compiles_all_its_kernels_ahead(host, monkeypatch, masks):
    compiled = []
    monkeypatch.setattr("gpuens.engine.cuda.backend._warm", threading.Event())
    monkeypatch.setattr(host, "compile", compiled.append)
    Engine("cuda").summarise(Problem(make_matrix()), resolve("mean:zscore,knn:1,irt"), masks, (1, 6))
    assert {(k.file, k.macros) for k in compiled} == {(k.file, k.macros) for k in host.launched}


def test_little_memory_means_smaller_batches(host, monkeypatch):
    arguments = (Problem(make_matrix(width=5)), resolve("mean:zscore,iforest,knn:1"), range(1, 32), (2, 5))
    engine = Engine("cuda")
    hog = host.empty(host.memory - 400_000, np.uint8)  # another program takes most of the card
    assert_same_summaries(engine.summarise(*arguments), Engine("cpu").summarise(*arguments))
    assert sum(kernel.name == "walk_trees" for kernel in host.launched) > 3
    del hog


def test_no_memory_is_a_clear_error(host, monkeypatch):
    monkeypatch.setattr(host, "memory", 100_000)
    with pytest.raises(BackendError, match="does not fit"):
        evaluate(make_matrix(normals=5000), "mean:zscore", [1], "cuda")


def test_host_memory_is_not_blamed_on_the_card(host, monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    monkeypatch.setattr("gpuens.engine.cpu.backend.CpuBackend.run", exhausted)
    with pytest.raises(MemoryError):
        Engine("cuda").summarise(Problem(make_matrix()), resolve("mean:zscore"), range(1, 9), (1, 6))


def test_a_faulty_card_stops_the_sweep(host, monkeypatch):
    launch = host._launch

    def faulty(kernel, grid, threads, shared, arguments):
        launch(kernel, grid, threads, shared, arguments)
        if kernel.name == "count_sum":
            arguments[-1][...] += 1

    monkeypatch.setattr(host, "_launch", faulty)
    with pytest.raises(BackendError, match=r"mean:zscore, mask 0x.*not stored"):
        Engine("cuda").summarise(Problem(make_matrix()), resolve("max:zscore,mean:zscore"), range(1, 64), (1, 6))


def test_python_procedures_stay_on_the_cpu(host):
    matrix = make_matrix()
    with pytest.raises(InputError, match="exemplar is a Python function"):
        evaluate(matrix, "exemplar", [3], "cuda")
    mixed = evaluate(matrix, "exemplar,mean:zscore", [3, 5], "auto")
    assert {kernel.name for kernel in host.launched} == {"normalise", "tabulate_sums", "count_sum"}
    np.testing.assert_array_equal(mixed, evaluate(matrix, "exemplar,mean:zscore", [3, 5], "cpu"))
