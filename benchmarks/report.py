"""How long `gpuens report` and `gpuens demo` take, start-up included.

    python benchmarks/report.py STUDY.h5 [--demo]

The report is first checked against the study's own Table I. The demo starts with empty caches, so it compiles
everything, and then runs again.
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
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
        if arguments.demo:
            caches = {name: str(Path(folder, name)) for name in ("GPUENS_CACHE", "NUMBA_CACHE_DIR", "MPLCONFIGDIR")}
            for label in ("demo, first run", "demo, second run"):
                timed(label, folder, "demo", **caches)


if __name__ == "__main__":
    main()
