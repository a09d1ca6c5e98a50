"""Scoring in worker processes: agreement with PyOD, repeatability, isolation and the cache."""

import os
import signal
import subprocess
import sys
import time
from importlib.util import find_spec

import numpy as np
import psutil
import pytest
from pyod.models import gmm, iforest, kde, knn, lof, ocsvm, pca
from sklearn.ensemble import IsolationForest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from threadpoolctl import threadpool_info

import gpuens
from gpuens.detectors import cache, specs
from gpuens.detectors.column import Column
from gpuens.detectors.pool import Pool

Y = np.repeat([0, 1], [100, 15])
X = np.random.default_rng(0).normal(size=(115, 4)) + 2 * Y[:, None]


def detector(fit=lambda rows: None, scores=lambda rows: rows[:, 0]):
    """Make a user's detector. Its class is local, so it reaches the worker by value, as from a notebook."""

    class Own:
        def fit(self, rows):
            fit(rows)

        def decision_function(self, rows):
            return scores(rows)

    return Own()


@pytest.mark.parametrize("published", [False, True])
def test_columns_equal_direct_pyod_calls(published):
    forest = make_pipeline(MinMaxScaler(), IsolationForest(n_estimators=10, random_state=0))
    direct = {
        "gmm": gmm.GMM(random_state=5),
        "ocsvm": ocsvm.OCSVM(),
        "lof": lof.LOF(),
        "knn:n_neighbors=3": knn.KNN(n_neighbors=3),
        "iforest": iforest.IForest(random_state=5),
        "pca": pca.PCA(),
        "kde": kde.KDE(),
    }
    matrix = gpuens.score(X, Y, detectors=[*direct, forest], as_published=published, seed=5, jobs=1, cache=False)
    split = gpuens.read_split(X, Y, seed=5)
    assert matrix.names == (*direct, "pipeline")
    assert (matrix.seconds > 0).all()
    np.testing.assert_array_equal(matrix.labels, split.labels)
    for rows, scores in ((split.test, matrix.scores), (split.reference, matrix.reference)):
        expected = [model.fit(split.train).decision_function(rows) for model in direct.values()]
        expected.append(-forest.fit(split.train).decision_function(rows))
        np.testing.assert_allclose(scores, np.column_stack(expected), rtol=1e-12 if published else 1e-9)
    forms = [form.algorithm for form in matrix.forms.values()]
    assert forms == ["as published" if published else "row-wise"] * len(direct) + ["own code"]


def test_only_as_published_do_test_rows_influence_each_other():
    known, rows = X[Y == 0], np.random.default_rng(1).normal(size=(60, 4)) + np.arange(60)[:, None] % 2
    for published in (False, True):
        with gpuens.Scorer("cof,ecod", as_published=published, jobs=1, cache=False) as scorer:
            whole, part = (scorer.score(gpuens.read_split(rows[:n], np.arange(n) % 2, train=known)) for n in (60, 30))
        assert ((whole.scores[:30] == part.scores).all(axis=0) != published).all()


def test_a_sample_of_the_training_rows_is_recorded(tmp_path):
    matrix, split = gpuens.score(X, Y, detectors="knn:train_rows=20,lof", jobs=1), gpuens.read_split(X, Y)
    np.testing.assert_allclose(matrix.scores[:, 0], knn.KNN().fit(split.train[:20]).decision_function(split.test))
    gpuens.save_scores(matrix, tmp_path / "m.npz")
    loaded = gpuens.load_scores(tmp_path / "m.npz")
    assert [form.training_rows for form in loaded.forms.values()] == [20, len(split.train)]
    np.testing.assert_array_equal(loaded.origin.test_rows, split.test_rows)
    assert (loaded.origin.protocol, loaded.origin.features, loaded.origin.anomaly_rate) == ("paper", 4, 15 / 115)


@pytest.mark.parametrize("published", [False, True])
def test_protocols_that_train_on_anomalies_make_no_row_its_own_neighbour(published):
    with gpuens.Scorer("knn", as_published=published, jobs=1, cache=False) as scorer:
        whole, part = (gpuens.read_split(X, Y, protocol=protocol) for protocol in ("transductive", "contaminated"))
        all_rows, held_out = scorer.score(whole), scorer.score(part)
    assert sorted(whole.test_rows) == list(range(115)) and not all_rows.has_reference
    np.testing.assert_allclose(all_rows.scores[:, 0], knn.KNN().fit(whole.test).decision_scores_)
    assert sorted([*part.train_rows, *part.test_rows]) == list(range(115))
    assert (np.bincount(Y[part.train_rows]).tolist(), np.bincount(held_out.labels).tolist()) == ([70, 11], [30, 4])
    fitted = knn.KNN().fit(part.train)
    np.testing.assert_allclose(held_out.scores[:, 0], fitted.decision_function(part.test))
    np.testing.assert_allclose(held_out.reference[:, 0], fitted.decision_scores_)


def test_pyods_failures_are_told_in_terms_of_the_data():
    chosen = "pca,cof,knn:n_neighbors=999,gmm:n_components=999"
    few = gpuens.read_split(X[:106], Y[:106])
    with gpuens.Scorer(chosen, as_published=True, jobs=1, cache=False) as scorer:
        reason = scorer.score(few).left_out["cof"]
    assert reason == "it cannot work with its parameters and 75 training rows of 4 features, and 12 rows to score"
    reasons = gpuens.score(X[:106], Y[:106], detectors=chosen, jobs=1).left_out
    assert reasons.pop("knn:n_neighbors=999") == "it needs over 999 training rows, and there are 75"
    assert "n_components = 999" in reasons.pop("gmm:n_components=999")
    assert not reasons


def test_workers_that_ran_only_pyod_serve_the_next_call_and_then_end(monkeypatch):
    def workers():
        gpuens.score(X, Y, detectors="pca", jobs=1, cache=False)
        found = psutil.process_iter(["ppid", "cmdline"], ad_value=())  # one that has just ended has no command line
        children = (process for process in found if process.info["ppid"] == os.getpid())
        return {child.pid for child in children if "gpuens.detectors.worker" in child.info["cmdline"]}

    first = workers()
    monkeypatch.setattr("gpuens.detectors.pool._LINGERING_SECONDS", 0)
    assert first and workers() <= first
    assert _one_ends(first)


def _one_ends(pids):
    deadline = time.monotonic() + 30
    while all(map(psutil.pid_exists, pids)) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not all(map(psutil.pid_exists, pids))


def test_the_seed_decides_whatever_the_jobs_or_order():
    noisy = detector(scores=lambda rows: np.random.random(len(rows)))  # noqa: NPY002
    pool = {"a": noisy, "vandal": detector(fit=lambda rows: rows.fill(0), scores=lambda rows: rows.sum(1)), "b": noisy}
    one, two = (gpuens.score(X, Y, detectors=pool, jobs=jobs, cache=False) for jobs in (1, 2))
    assert one.digest() == two.digest()
    np.testing.assert_array_equal(one.scores[:, 0], one.scores[:, 2])


@pytest.mark.skipif(find_spec("torch") is None, reason="needs the deep extra")
def test_neural_detectors_repeat():
    chosen = ["deepsvdd:epochs=1", "autoencoder:epoch_num=1", "vae:epoch_num=1", "anogan:epochs=1:epochs_query=1"]
    detectors = [
        specs.Detector(word, word.split(":")[0], {p.split("=")[0]: 1 for p in word.split(":")[1:]}) for word in chosen
    ]
    with gpuens.Scorer(detectors, jobs=1, cache=False) as scorer:
        first, second = (scorer.score(gpuens.read_split(X, Y)) for _ in range(2))
    assert first.names == tuple(chosen)
    assert first.digest() == second.digest()


def test_each_failure_costs_only_its_column(caplog):
    def process_id(rows):
        return os.getpid() + rows[:, 0] / 100

    def hoard(rows):
        held = np.ones(2**25)
        time.sleep(60 + held[0])

    def single_threaded(rows):
        assert {pool["num_threads"] for pool in threadpool_info()} == {1}
        os.write(1, b"noise where the answers go")

    before = set(psutil.Process().children(recursive=True))
    pool = {
        "first": detector(single_threaded, process_id),
        "raises": detector(lambda rows: 1 / 0),
        "exits": detector(lambda rows: sys.exit("enough")),
        "short": detector(scores=lambda rows: rows[1:, 0]),
        "nan": detector(scores=lambda rows: rows[:, 0] * np.nan),
        "warm": detector(scores=process_id),
        "hangs": detector(lambda rows: time.sleep(60)),
        "hoards": detector(hoard),
        "crashes": detector(lambda rows: os.kill(os.getpid(), signal.SIGTERM)),
        "last": detector(scores=process_id),
    }
    matrix = gpuens.score(X, Y, detectors=pool, jobs=1, timeout=2, memory=0.03, cache=False)
    assert matrix.names == ("first", "warm", "last")
    first, warm, last = matrix.scores[0].round()
    assert first == warm != last
    line = test_each_failure_costs_only_its_column.__code__.co_firstlineno + 15
    assert matrix.left_out == {
        "raises": f"ZeroDivisionError: division by zero (test_scoring.py, line {line})",
        "exits": f"SystemExit: enough (test_scoring.py, line {line + 1})",
        "short": "its decision_function gave shape (29,) for 30 rows",
        "nan": "NaN in 30 of 30 test scores",
        "hangs": "it took over 2 s, its timeout",
        "hoards": "it needed over 0.03 GB, its memory limit",
        "crashes": f"its process crashed: {signal.strsignal(signal.SIGTERM)}",
    }
    assert all(f"left out {name}: {reason}" in caplog.text for name, reason in matrix.left_out.items())
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.skipif(sys.platform != "linux", reason="sends POSIX signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL] if sys.platform == "linux" else [])
def test_no_worker_outlives_its_parent(tmp_path, stop):
    script = """if True:
        import os, signal, time, numpy, gpuens
        signal.signal(signal.SIGINT, signal.default_int_handler)
        class Stuck:
            def fit(self, rows):
                os.mkdir(f"worker-{os.getpid()}")
                time.sleep(600)
            decision_function = fit
        gpuens.score(numpy.random.rand(50, 2), numpy.arange(50) < 9, detectors=Stuck(), cache=False)
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stderr=subprocess.DEVNULL) as parent:
        while not (started := list(tmp_path.glob("worker-*"))):
            assert parent.poll() is None
            time.sleep(0.05)
        worker = psutil.Process(int(started[0].name.removeprefix("worker-")))
        parent.send_signal(stop)
        assert parent.wait(30) == -stop
    if psutil.wait_procs([worker], timeout=3)[1]:
        assert worker.status() == psutil.STATUS_ZOMBIE  # in a container, nobody may reap an orphan


@pytest.fixture
def fitted(monkeypatch, tmp_path):
    """Replace the workers, and list the detectors that reach them."""
    names = []

    def run(pool, job, sample, timeout, budget):
        detector = job.detector
        names.append(detector.name)
        if detector.name in ("sod", "cof"):
            return Column.timed_out(timeout, too_slow=detector.name == "sod")
        return Column(tuple(rows[:, 0] + len(names) for rows in sample.scored), 0.5)

    monkeypatch.setattr(Pool, "run", run)
    monkeypatch.setenv("GPUENS_CACHE", str(tmp_path))
    return names


def test_only_what_is_missing_is_fitted(fitted, tmp_path):
    first = gpuens.score(X, Y, detectors=["knn", lof.LOF()], jobs=1)
    more = gpuens.score(X, Y, detectors=["pca", "knn", lof.LOF()], jobs=1)
    assert fitted == ["lof", "knn", "pca"]
    assert more.take(detectors=first.names).digest() == first.digest()
    assert list(more.seconds) == [0.5] * 3
    for file in tmp_path.glob("columns/*/*.npz"):
        file.write_bytes(file.read_bytes()[:100])
    gpuens.score(X, Y, detectors="knn")
    assert fitted[3:] == ["knn"]


def test_whatever_a_column_depends_on_renews_it(fitted, monkeypatch):
    changed = X.copy()
    changed[gpuens.read_split(X, Y).test_rows[0], 0] += 1e-9
    changes = [{}, {"data": changed}, {"seed": 1}, {"protocol": "natural"}, {"cache": False}, {"as_published": True}]
    changes += [
        {"detectors": chosen}
        for chosen in ("knn:p=1", "knn:train_rows=9", knn.KNN(p=1), knn.KNN(p=3), detector(), detector())
    ]
    for change in changes:
        gpuens.score(**{"data": X, "y": Y, "detectors": "knn"} | change)
    monkeypatch.setattr(cache, "_version", lambda library: "99")
    gpuens.score(X, Y, detectors="knn")
    assert len(fitted) == len(changes) + 1


def test_a_busy_timeout_is_remembered_until_the_limit_rises(fitted):
    for timeout in (10, 10, 5, 20):
        assert gpuens.score(X, Y, detectors="knn,sod,cof", timeout=timeout).left_out.keys() == {"sod", "cof"}
    assert (fitted.count("sod"), fitted.count("cof")) == (2, 4)


def test_the_cache_keeps_to_its_size_by_dropping_what_was_unused_longest(fitted, tmp_path, monkeypatch):
    gpuens.score(X, Y, detectors="knn,lof", jobs=1)
    files = list(tmp_path.glob("columns/*/*.npz"))
    for file in files:
        os.utime(file, (0, 0))
    monkeypatch.setattr(cache, "MOST_BYTES", 2 * files[0].stat().st_size)
    gpuens.score(X, Y, detectors="knn,pca", jobs=1)
    del fitted[:]
    gpuens.score(X, Y, detectors="knn,lof,pca", jobs=1)
    assert fitted == ["lof"]


def test_an_unwritable_cache_only_warns(fitted, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert gpuens.score(X, Y, detectors="knn", cache=tmp_path / "file").names == ("knn",)
    assert "not being cached" in caplog.text


def test_without_torch_the_neural_detectors_are_skipped(fitted, monkeypatch, caplog):
    monkeypatch.setattr(specs, "find_spec", lambda name: None if name == "torch" else find_spec(name))
    matrix = gpuens.score(X, Y, detectors="paper,-sod")
    assert matrix.left_out == dict.fromkeys(["deepsvdd", "autoencoder"], specs.NEEDS_TORCH)
    assert sorted(fitted) == sorted(matrix.names)
    assert caplog.text.count("pip install '.[deep]'") == 1
    with pytest.raises(gpuens.InputError, match="vae cannot run: it needs PyTorch"):
        gpuens.score(X, Y, detectors="knn,vae")
