import io
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from sklearn.metrics import average_precision_score, roc_auc_score

import gpuens
from gpuens import InputError, ScoreMatrix
from gpuens.cli import main
from gpuens.engine.engine import Engine
from gpuens.procedures.registry import resolve
from gpuens.selection import search
from gpuens.selection.limits import Limits
from gpuens.selection.panel import Panel, Seat
from tests.engine.conftest import cuda, host, host_device  # noqa: F401

NAMES = ("gmm", "knn", "lof", "mine", "pca")
PROCEDURES = ("mean:zscore", "max:minmax")
SOURCES = {"a": "one", "b": "one", "c": "c", "d": "d", "e": "e", "f": "f"}


def matrix_of(name, names, random, shifts=None, seconds=None):
    labels = np.arange(60) % 3 == 0
    shifts = random.uniform(-0.3, 1.5, len(names)) if shifts is None else shifts
    scores = random.normal(size=(60, len(names))) + np.outer(labels, shifts)
    return ScoreMatrix(scores, labels, random.normal(size=(20, len(names))), names, seconds, name=name)


def differing_pools():
    random = np.random.default_rng(3)
    sizes = dict(zip(SOURCES, (5, 4, 5, 3, 5, 2), strict=True))
    return [matrix_of(name, random.permutation(NAMES)[:size].tolist(), random) for name, size in sizes.items()]


def recommend(matrices, *arguments, **options):
    return gpuens.recommend(matrices, *arguments, **{"backend": "cpu", "jobs": 1} | options)


def plain_table(matrices, metric, max_size=5):
    """Each ensemble's value on each source, by NumPy and scikit-learn."""
    measure, table = roc_auc_score if metric == "auc" else average_precision_score, {}
    for members in (c for size in range(1, max_size + 1) for c in combinations(NAMES, size)):
        for procedure in PROCEDURES:
            for matrix in matrices:
                held = [matrix.names.index(name) for name in members if name in matrix.names]
                x, known = matrix.scores[:, held], matrix.reference[:, held]
                if procedure == "mean:zscore":
                    scores = ((x - known.mean(0)) / known.std(0)).sum(1)
                else:
                    scores = ((x - known.min(0)) / np.ptp(known, axis=0)).max(1, initial=-1e9)
                table.setdefault(("+".join(members), procedure), {})[matrix.name] = measure(matrix.labels, scores)
    return pd.DataFrame(table).groupby(SOURCES).mean()


def size_of(ensemble):
    return ensemble[0].count("+") + 1


def plain_best(table, size):
    return table[[column for column in table if size_of(column) <= size]].mean().round(12).idxmax()


def plain_choice(table):
    front = [plain_best(table, size) for size in range(1, 6)]
    gaps = {ensemble: table[front[-1]] - table[ensemble] for ensemble in front}
    return next(ensemble for ensemble in front if gaps[ensemble].mean() <= gaps[ensemble].sem())


def left_out(table, choose):
    return pd.Series({source: table[choose(table.drop(source))][source] for source in table.index})


def check_against_plain(metric, max_size, **options):
    matrices = differing_pools()
    table = plain_table(matrices, metric, max_size or 5)
    found = recommend(matrices, PROCEDURES, max_size, sources=SOURCES, metric=metric, **options)
    chosen, single = left_out(table, plain_choice), left_out(table, lambda seen: plain_best(seen, 1))
    paper = plain_table(matrices, metric, 3)["gmm+knn+lof", "max:minmax"]
    assert found.exhaustive
    assert found.recipe == "@".join(plain_choice(table))
    assert found.value == pytest.approx(chosen.mean(), abs=1e-9)
    assert found.estimates["gain"].tolist()[1:] == pytest.approx([(chosen - r).mean() for r in (single, paper)])
    assert len(found.front) > 1
    for row in found.front.to_dict("records"):
        best = plain_best(table, row["size"])
        assert ("+".join(row["members"]), row["procedure"]) == best
        assert row[metric] == pytest.approx(table[best].mean(), abs=1e-9)
        assert row["held_out"] == pytest.approx(left_out(table, lambda seen, n=row["size"]: plain_best(seen, n)).mean())
    assert found.front[metric].max() == pytest.approx(table.mean().max(), abs=1e-9)
    assert (found.auc == found.value) == (metric == "auc")


@pytest.mark.parametrize(("metric", "max_size"), [("auc", None), ("ap", None), ("auc", 2)])
def test_it_equals_a_plain_computation(metric, max_size):
    check_against_plain(metric, max_size)


def test_it_equals_a_plain_computation_on_cuda(cuda):  # noqa: F811
    check_against_plain("auc", None, backend="cuda")


def test_ranges_in_several_blocks_give_the_same(monkeypatch):
    monkeypatch.setattr(search, "_SUBSETS_PER_BLOCK", 4)
    monkeypatch.setattr(Panel, "work_in_order", lambda *_: 0)
    check_against_plain("auc", None)


def test_on_noise_the_reported_figure_is_chance():
    random, names = np.random.default_rng(0), [f"d{at}" for at in range(10)]
    found = [recommend([matrix_of(f"m{at}", names, random, np.zeros(10)) for at in range(12)]) for _ in range(4)]
    assert np.mean([each.auc for each in found]) == pytest.approx(0.5, abs=0.03)
    assert np.mean([each.front["auc"].max() for each in found]) > 0.54


@pytest.mark.parametrize("width", [14, 80])
def test_a_fold_has_no_say_in_the_beam_that_leaves_it_out(width):
    random, names = np.random.default_rng(1), [f"d{at}" for at in range(width)]
    matrices = [matrix_of(name, names, random) for name in "abcd"]

    def searched(first):
        panel = Panel(Engine("cpu", 1), [Seat(m, 1, fold) for fold, m in enumerate([first, *matrices[2:]])], names)
        return search.PanelSearch(panel, resolve("mean:zscore"), Limits.on(names, {}, max_size=6), 1)

    one, other = searched(matrices[0]), searched(matrices[1])
    assert not one.exhaustive
    assert 3 in one.best[1].by_price
    assert one.best[1] == other.best[1]
    assert one.best[0] != other.best[0]


def test_the_cheaper_twin_wins_and_limits_hold():
    random = np.random.default_rng(0)
    matrices = [matrix_of(name, NAMES, random, [9, 9, 0.5, 0.5, 0], [50, 0.1, 1, 1, 0.01]) for name in SOURCES]
    assert recommend(matrices).members == ("knn",)
    limited = recommend(matrices, include="pca", exclude="knn", max_seconds=3)
    assert all("pca" in members and not {"knn", "gmm"} & set(members) for members in limited.front["members"])
    assert limited.front[["auc", "seconds"]].diff().min().min() > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sources": dict.fromkeys(SOURCES, "one")}, "at least two, and one is the only one"),
        ({"include": "svm"}, "no column 'svm'"),
        ({"include": "knn", "exclude": "knn"}, "both included and excluded"),
        ({"exclude": NAMES}, "Every detector is excluded"),
        ({"max_seconds": 1}, "do not give every detector's seconds"),
        ({"max_size": 0}, "at least 1"),
        ({"metric": "f1"}, "Unknown metric"),
    ],
)
def test_impossible_wishes_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        recommend(differing_pools(), **options)


def test_the_command_prints_what_the_function_returns(tmp_path):
    for matrix in (matrices := differing_pools()):
        gpuens.save_scores(matrix, tmp_path / f"{matrix.name}.npz")
    found, words = recommend(matrices), ["recommend", str(tmp_path), "--backend", "cpu"]
    text = CliRunner().invoke(main, words)
    assert text.stdout == f"{found}\n"
    assert f"gpuens detect DATA -e {found.recipe}" in text.stderr
    table = pd.read_csv(io.StringIO(CliRunner().invoke(main, [*words, "--format", "csv"]).stdout))
    assert table["held_out"][0] == pytest.approx(found.auc)
    assert table["gain_low"][1] <= table["gain"][1] <= table["gain_high"][1]
