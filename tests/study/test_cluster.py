"""A real cluster of two worker processes on loopback."""

import os
import signal
import socket

import numpy as np
import psutil
import pytest

import gpuens
from gpuens.errors import BackendError
from gpuens.procedures import registry
from gpuens.study.comparing import differences
from tests.study.helpers import matrix, sweep

dask = pytest.importorskip("dask")
pytest.importorskip("distributed")

from gpuens import clusters  # noqa: E402
from scripts import stress_resume  # noqa: E402

MATRICES = [matrix(8, name="a"), matrix(7, name="b", reference=False)]
NO_CARD = {"CUDA_VISIBLE_DEVICES": ""}


@pytest.fixture(scope="module")
def client():
    with clusters.local_cluster([NO_CARD | {"WHICH": "0"}, NO_CARD | {"WHICH": "1"}]) as client:
        yield client


def test_workers_get_their_own_variables_and_listen_on_loopback_only(client):
    assert sorted(client.run(lambda: os.environ["WHICH"]).values()) == ["0", "1"]
    processes = [psutil.Process(), *map(psutil.Process, client.run(os.getpid).values())]
    sockets = [found for process in processes for found in process.net_connections() if found.status == "LISTEN"]
    assert {found.laddr.ip for found in sockets} == {"127.0.0.1"}


@pytest.mark.parametrize("options", [{"keep_auc": True}, {"sample": 40}, {"masks": range(3, 100)}])
def test_a_cluster_gives_the_local_result(client, options, tmp_path, short_units):
    matrices = MATRICES[:1] if "masks" in options else MATRICES
    study = sweep(matrices, tmp_path / "study.h5", scheduler=client.scheduler.address, **options)
    assert not differences(study, sweep(matrices, **options))


def test_a_matrix_travels_to_each_worker_once_and_few_units_are_queued(client, short_units, monkeypatch):
    def transfers(dask_worker):
        return [key for entry in dask_worker.transfer_incoming_log for key in entry["keys"]]

    submit, queued, earlier = client.submit, [], client.run(transfers)

    def counting(*arguments, **options):
        queued.append(len(client.futures))
        return submit(*arguments, **options)

    monkeypatch.setattr(client, "submit", counting)
    sweep(matrix(9), scheduler=client)
    assert sum(len(keys) - len(earlier[worker]) for worker, keys in client.run(transfers).items()) == 1
    assert len(queued) == 3 + 2 * 32 and max(queued) <= 7
    assert client.status == "running"


def test_python_procedures_travel_and_their_errors_come_back(client, monkeypatch):
    monkeypatch.setattr(registry, "_combiners", dict(registry._combiners))
    gpuens.register_combiner("picky", lambda scores, reference: scores.max(axis=1).reshape(40))
    study = sweep([matrix(5, name="good"), matrix(5, 30, name="bad")], procedures="picky", scheduler=client)
    assert list(study.failed) == ["bad"]
    assert np.array_equal(study["good"].means(), sweep(matrix(5), procedures="max:zscore")["scores"].means())


def test_cuda_does_not_fall_back_on_workers(client, monkeypatch):
    with pytest.raises(BackendError):
        sweep(MATRICES, scheduler=client, backend="cuda")
    monkeypatch.setattr("gpuens.study.cluster.local_cluster", lambda environments: clusters.connected(client))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    with pytest.raises(BackendError, match="no usable card"):
        sweep(MATRICES, devices="all", backend="auto")


def test_an_absent_scheduler_is_a_clear_error():
    with socket.socket() as unused, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(gpuens.GpuensError, match="Cannot reach the Dask scheduler"):
            sweep(MATRICES, scheduler=f"tcp://127.0.0.1:{unused.getsockname()[1]}")


def test_cards_count_among_the_visible_ones(monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert clusters.cards("0, 2") == clusters.cards([0, 2]) == ["0", "2"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,GPU-abc")
    assert clusters.cards("all") == ["4", "GPU-abc"] and clusters.cards(1) == ["GPU-abc"]
    with pytest.raises(BackendError, match="no card 2"):
        clusters.cards("0,2")
    for wrong in ("0,0", "first", "-1", "", []):
        with pytest.raises(gpuens.InputError, match="distinct card numbers"):
            clusters.cards(wrong)


@pytest.fixture(scope="module")
def stress_scores(tmp_path_factory):
    return stress_resume.write_matrices(tmp_path_factory.mktemp("stress") / "scores", 300, np.random.default_rng(0))


def test_sweeps_stopped_at_random_moments(stress_scores, capsys):
    stops = [signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGTERM]
    stress_resume.stop_sweeps(stress_scores, stops, np.random.default_rng(0))
    assert not stops and "equal to the undisturbed one" in capsys.readouterr().out


def test_a_killed_worker_costs_nothing(client, stress_scores, capsys):
    stress_resume.kill_worker(stress_scores, client)
    assert "equals the undisturbed one" in capsys.readouterr().out
