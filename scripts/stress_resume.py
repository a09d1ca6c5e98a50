"""Stop sweeps at random moments, and kill a Dask worker, checking that every study equals an undisturbed one.

python scripts/stress_resume.py            50 kills, some minutes
python scripts/stress_resume.py --kills 4 --rows 100
"""

import argparse
import itertools
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import gpuens
from gpuens.clusters import local_cluster
from gpuens.study.comparing import differences

PROCEDURES = "mean:zscore,mean:minmax,max:zscore"
OPTIONS: dict[str, Any] = {"procedures": PROCEDURES, "backend": "cpu"}  # a card would finish before any kill
CHECKPOINT_SECONDS = 0.05  # so short that many kills land inside a write


def write_matrices(folder: Path, rows: int, rng: np.random.Generator) -> Path:
    folder.mkdir()
    labels = np.arange(rows) % 3 == 0
    for width in (6, 15, 17):
        scores = rng.normal(size=(rows, width)) + labels[:, None] * rng.random(width)
        np.savez(folder / f"width{width}.npz", scores=scores, labels=labels, reference=rng.normal(size=(50, width)))
    return folder


def start(scores: Path, output: Path, keep: bool) -> subprocess.Popen:
    """Start the command, and return once it has planned its work or ended."""
    command = [sys.executable, "-m", "gpuens", "sweep", str(scores), "-o", str(output), "-p", PROCEDURES]
    options = ["--checkpoint", str(CHECKPOINT_SECONDS), "--backend", "cpu", "--jobs", "1"] + ["--keep-auc"] * keep
    process = subprocess.Popen(command + options, stderr=subprocess.PIPE, text=True)
    assert process.stderr
    next((line for line in process.stderr if line.startswith("Backend")), None)
    return process


def evaluated(output: Path) -> int:
    return sum(dataset.evaluated for dataset in gpuens.load_study(output).datasets) if output.exists() else 0


def require(condition: object, message: object) -> None:
    if not condition:
        sys.exit(f"FAILED: {message}")


def stop_sweeps(scores: Path, stops: list[signal.Signals], rng: np.random.Generator) -> None:
    """Send each signal at a random moment, restarting the command until its study is complete, then beginning anew."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job's children would ignore it
    expected = {keep: gpuens.sweep(scores, keep_auc=keep, **OPTIONS) for keep in (False, True)}
    timed, began = start(scores, scores.parent / "timed.h5", keep=False), time.monotonic()
    require(timed.wait() == 0, timed.communicate()[1])
    longest = time.monotonic() - began
    for number in itertools.count(1):
        output, keep, sent, before = scores.parent / f"study{number}.h5", number % 2 == 1, 0, 0
        while True:
            process = start(scores, output, keep)
            try:
                process.wait(rng.uniform(0, longest) if stops else None)
            except subprocess.TimeoutExpired:
                process.send_signal(stops[-1])
            errors = process.communicate()[1]
            if "is complete" in errors:
                break
            require("Traceback" not in errors, errors)
            require(stops and process.returncode in (-stops[-1], 128 + stops[-1]), errors)
            require((now := evaluated(output)) >= before, "saved work was lost")
            sent, before = sent + 1, now
            stops.pop()
        require(not (found := differences(gpuens.load_study(output), expected[keep])), found)
        require(not (left := [*scores.parent.glob("*.checkpoints-*"), *scores.parent.glob(".*.tmp*")]), left)
        print(f"study {number}: stopped {sent} times, equal to the undisturbed one", flush=True)
        if not stops:
            return
        longest *= 1 if sent else 0.5


def kill_worker(scores: Path, client: Any) -> None:
    """Kill one of the client's local workers once a sweep has saved some work, but not all."""
    output, victim = scores.parent / "cluster.h5", next(iter(client.run(lambda: psutil.Process().pid).values()))
    with ThreadPoolExecutor(1) as thread:
        options = OPTIONS | {"scheduler": client, "checkpoint": CHECKPOINT_SECONDS}
        sweeping = thread.submit(gpuens.sweep, scores, output, **options)
        while not (sweeping.done() or evaluated(output)):
            time.sleep(CHECKPOINT_SECONDS)
        psutil.Process(victim).kill()
        in_time, study = not gpuens.load_study(output).complete, sweeping.result()
    require(in_time, "the sweep ended before the kill; raise --rows")
    require(not (found := differences(study, gpuens.sweep(scores, **OPTIONS))), found)
    print("cluster: a worker was killed, and the study equals the undisturbed one", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=50, help="how often to send SIGKILL")
    parser.add_argument("--rows", type=int, default=2000, help="test rows, which set how long a sweep takes")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = np.random.default_rng(arguments.seed)
    stops = [signal.SIGKILL] * arguments.kills + [signal.SIGTERM, signal.SIGINT] * (arguments.kills // 5)
    with tempfile.TemporaryDirectory() as folder:
        scores = write_matrices(Path(folder) / "scores", arguments.rows, rng)
        stop_sweeps(scores, [stops[at] for at in rng.permutation(len(stops))], rng)
        with local_cluster([{}, {}]) as client:
            kill_worker(scores, client)


if __name__ == "__main__":
    main()
