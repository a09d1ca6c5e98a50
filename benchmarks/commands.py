"""Each command and its Python twin, at two sizes. From the checkout: python -m benchmarks.commands --help"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import click
import numpy as np
import pandas as pd
import psutil

import gpuens
from gpuens import environment
from tests.matrices import make_matrix

# The command's arguments, and the same work in Python. Later steps read what earlier commands wrote.
STEPS = (
    ("score table.csv -d quick --no-cache -o scored", "score('table.csv', detectors='quick', cache=False)"),
    ("sweep matrices --sample 100 -o study.h5", "sweep('matrices', 'python.h5', sample=100)"),
    ("table study.h5", "load_study('study.h5').table()"),
    ("report study.h5 -o report.html", "report('study.h5', 'python.html')"),
    ("merge part1.h5 part2.h5 -o merged.h5", "merge(['part1.h5', 'part2.h5'], 'python-merged.h5')"),
    ("select table.csv -d quick --no-cache -o model", "select('table.csv', detectors='quick', cache=False)"),
    ("predict model new.csv -o predicted.csv", "predict('model', 'new.csv')"),
    ("detect table.csv -o detected.csv", "detect('table.csv')"),
    ("recommend matrices --max-size 3", "recommend('matrices', max_size=3)"),
    ("compare matrices -e d1+d2@max:zscore", "compare('matrices', ['d1+d2@max:zscore'])"),
    ("stack table.csv", "evaluate_stack('table.csv')"),
)


def measure(arguments: list[str], folder: str) -> tuple[float, float]:
    """Run Python; return its seconds, and the peak MB of it and its workers, sampled 20 times a second."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(each.memory_info().rss for each in (process, *process.children(recursive=True))))
        time.sleep(0.05)
    if process.returncode:
        raise click.ClickException(f"python {' '.join(arguments)} failed")
    return time.perf_counter() - start, peak / 1e6


def make_inputs(folder: Path, scale: int) -> None:
    random = np.random.default_rng(0)
    for name, rows in (("table", 1000 * scale), ("new", 10_000 * scale)):
        labels = random.random(rows) < 0.1
        table = pd.DataFrame(random.normal(size=(rows, 10)) * np.where(labels, 2, 1)[:, None]).add_prefix("x")
        table.assign(label=labels.astype(int)).to_csv(folder / f"{name}.csv", index=False)
    (folder / "matrices").mkdir()
    for seed in range(16 * scale):
        gpuens.save_scores(make_matrix("smooth", 100, 100, 21, 50, seed), folder / "matrices" / f"m{seed}.npz")
    for shard in (1, 2):
        gpuens.sweep(folder / "matrices", folder / f"part{shard}.h5", sample=100, shard=(shard, 2))


@click.command()
@click.option("--scale", "scales", multiple=True, default=(1, 10), help="1 is 1,000 rows or 16 matrices.")
@click.option("--skip", multiple=True, help="A command to leave out.")
def main(scales: tuple[int, ...], skip: tuple[str, ...]) -> None:
    """Time every command from a new process, imports included, with its peak memory."""
    rows = []
    for scale in scales:
        with tempfile.TemporaryDirectory() as folder:
            make_inputs(Path(folder), scale)
            for command, call in (step for step in STEPS if step[0].split()[0] not in skip):
                row: dict[str, object] = {"step": command.split()[0], "scale": scale}
                row["command_s"], row["command_MB"] = measure(["-m", "gpuens", *command.split(), "-q"], folder)
                row["python_s"], row["python_MB"] = measure(["-c", f"import gpuens; gpuens.{call}"], folder)
                rows.append(row)
                click.echo(row, err=True)
    click.echo(f"{environment.summary()}\n{pd.DataFrame(rows).round(1).to_string(index=False)}")


if __name__ == "__main__":
    main()
