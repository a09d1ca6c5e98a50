"""How long `gpuens report`, `gpuens compare` and `gpuens demo` take, start-up included.

    python benchmarks/report.py STUDY.h5 [--scores DIR] [--demo]

The report is first checked against the study's own Table I, and the comparison against `gpuens.evaluate`. The demo
starts with empty caches, so it compiles everything, and then runs again.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gpuens
from gpuens import environment

ENSEMBLES = ("iforest+knn+gmm@mean:zscore", "paper", "knn", "gmm+kde@max:zscore", "all@irt")


def timed(label: str, folder: str, *words: str, **variables: str) -> None:
    start = time.perf_counter()
    line = [sys.executable, "-m", "gpuens", *words, "-q"]
    process = subprocess.Popen(line, cwd=folder, env=os.environ | variables, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{label} failed")
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{label}: {wall:.1f} s wall, {cpu:.1f} s CPU, {megabytes:.0f} MB")


def time_comparison(scores: Path, folder: str) -> None:
    comparison = gpuens.compare(scores, ENSEMBLES)
    first, ours = comparison.ensembles[0], comparison.by_dataset()[ENSEMBLES[0]]
    for name in ours.index.intersection(list(comparison.matrices)):
        matrix = comparison.matrices[name].take(detectors=first.within(comparison.matrices[name].names))
        if abs(gpuens.evaluate(matrix, "mean:zscore", backend="cpu")[0, -1] - ours[name]) > 1e-12:
            sys.exit(f"The comparison's AUC on {name} is not the engine's.")
    words = ["compare", str(scores), *(f"--ensemble={ensemble}" for ensemble in ENSEMBLES)]
    for _ in range(3):
        timed("compare of five ensembles", folder, *words)
    timed("compare with its figure", folder, *words, "--figure", "ranks.pdf")
    timed("added value", folder, "compare", str(scores), "-e", "all@max:minmax", "--show", "added-value")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("--scores", type=Path, help="the study's score matrices, to time compare on")
    parser.add_argument("--demo", action="store_true", help="time the demo too")
    arguments = parser.parse_args()
    print(environment.summary())
    path = str(arguments.study.resolve())
    with tempfile.TemporaryDirectory() as folder:
        gpuens.report(path, Path(folder, "check.html"))
        study, page = gpuens.load_study(path), Path(folder, "check.html").read_text("utf-8")
        if not all(f">{value:.4f}<" in page for value in study.table()[study.metric]):
            sys.exit("The report's Table I is not the study's.")
        print(f"{study}: the page has {len(page) / 1e6:.1f} MB")
        for _ in range(3):
            timed("report", folder, "report", path, "-o", "r.html", "--overwrite")
        timed("report with PDF figures", folder, "report", path, "-o", "f.html", "--figures", "figures")
        timed("analyse", folder, "analyse", path)
        if arguments.scores:
            time_comparison(arguments.scores.resolve(), folder)
        if arguments.demo:
            caches = {name: str(Path(folder, name)) for name in ("GPUENS_CACHE", "NUMBA_CACHE_DIR", "MPLCONFIGDIR")}
            for label in ("demo, first run", "demo, second run"):
                timed(label, folder, "demo", **caches)


if __name__ == "__main__":
    main()
