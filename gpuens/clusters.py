"""Reaching a Dask cluster, or starting one with a worker per card."""

import logging
import os
import subprocess
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from gpuens.errors import BackendError, GpuensError, InputError
from gpuens.notices import log

try:
    import dask
    import distributed
except ImportError:
    raise InputError("--devices and --scheduler need Dask. In the gpuens folder, run: pip install '.[dask]'") from None

_LOOPBACK = "127.0.0.1"
_PRIVATE = {"host": _LOOPBACK, "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"  # we save, then close the workers
_CONFIG: dict[str, Any] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.scheduler.work-stealing": False,  # units already go to the least busy worker
    "distributed.nanny.pre-spawn-environ": {},  # Dask would write these into this process's environment
}


def cards(devices: str | int | Sequence[int]) -> list[str]:
    """Return a value of CUDA_VISIBLE_DEVICES for each card. Numbers count among the cards that this process may use."""
    granted = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = None if granted is None else granted.replace(",", " ").split()
    if isinstance(devices, str) and devices.strip().lower() == "all":
        if found := _installed_cards() if visible is None else visible:
            return found
        raise BackendError("--devices all: no CUDA device was found.")
    words = [str(word).strip() for word in (devices if isinstance(devices, list | tuple | range) else [devices])]
    numbers = [number.strip() for word in words for number in word.split(",")]
    if not numbers or not all(map(str.isdecimal, numbers)) or len(set(map(int, numbers))) < len(numbers):
        raise InputError(f"--devices takes distinct card numbers, such as 0,1, or all; not {devices!r}.")
    if visible is None:
        return numbers
    if (last := max(map(int, numbers))) >= len(visible):
        raise BackendError(f"There is no card {last}: CUDA_VISIBLE_DEVICES={granted} leaves {len(visible)}, from 0.")
    return [visible[int(number)] for number in numbers]


def _installed_cards() -> list[str]:
    try:
        listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    except OSError:
        return []
    return [str(number) for number in range(sum(line.startswith("GPU ") for line in listed.splitlines()))]


@contextmanager
def local_cluster(environments: Sequence[dict[str, str]]) -> Iterator[Any]:
    """Yield a client of a cluster on loopback, which has one single-threaded worker per set of variables."""
    options = _PRIVATE | {
        "nthreads": 1,
        "memory_limit": 0,
        "silence_logs": logging.CRITICAL,
        "preload": [_IGNORE_CTRL_C],
    }
    workers = {n: {"cls": distributed.Nanny, "options": options | {"env": env}} for n, env in enumerate(environments)}
    scheduler = {"cls": distributed.Scheduler, "options": _PRIVATE | {"port": 0}}
    with (
        dask.config.set(_CONFIG),
        distributed.SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        client.wait_for_workers(len(workers))
        yield client


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """Yield a client for an address or a cluster. A client is yielded as it is, and stays open."""
    if isinstance(scheduler, distributed.Client):
        yield scheduler
        return
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"--scheduler takes an address such as tcp://node1:8786, not {scheduler!r}: {error}") from None
    except OSError as error:
        raise GpuensError(f"Cannot reach the Dask scheduler at {scheduler}: {error}") from None
    with client:
        yield client


def wait_for_worker(client: Any) -> None:
    if not client.nthreads():
        log.info("Waiting for a Dask worker.")
        client.submit(int, pure=False).result()  # a task, unlike a wait, makes an adaptive cluster grow


@contextmanager
def cluster_errors() -> Iterator[None]:
    """Turn the failures of a cluster into errors meant for the user."""
    try:
        yield
    except distributed.KilledWorker as error:
        raise GpuensError(f"{error.allowed_failures + 1} Dask workers died on one task. See their logs.") from None
    except ImportError as error:
        raise GpuensError(f"A Dask worker lacks a package that this run needs: {error}") from None
    except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
        raise GpuensError(f"The connection to the Dask cluster was lost: {error}") from None
