"""Where a card's time goes, by CUDA events. From the checkout: python -m benchmarks.kernel_times --help"""

from collections import Counter
from typing import Any

import click
import numpy as np
import pandas as pd

import gpuens
from gpuens.data.scores import score_files
from gpuens.engine.cuda.backend import CudaBackend
from gpuens.engine.cuda.card import Card
from gpuens.engine.engine import Engine
from gpuens.engine.problem import Problem
from gpuens.procedures.registry import resolve


@click.command()
@click.argument("paths", metavar="SCORES...", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--procedures", default="*", help="Names or globs, separated by commas.")
@click.option("--fraction", default=1, help="Time one in this many subsets, and scale up.")
def main(paths: tuple[str, ...], procedures: str, fraction: int) -> None:
    """Print the milliseconds that each kernel takes in a full sweep of each matrix."""
    import cupy

    launch, events = Card._launch, []

    def timed_launch(card: Card, kernel: Any, *arguments: Any) -> None:
        card.compile(kernel)
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        launch(card, kernel, *arguments)
        end.record()
        name = "prepare" if kernel.file == "prepare.cu" else kernel.name
        events.append(("count_general" if ("KEYS", 0) in kernel.macros else name, start, end))

    Card._launch = timed_launch  # type: ignore[method-assign,assignment]
    CudaBackend._spot_check = lambda *arguments: None  # type: ignore[method-assign]
    engine, times = Engine("cuda"), {}
    for path in score_files(paths):
        problem = Problem(gpuens.load_scores(path))
        runs = np.arange(1 << problem.width, dtype=np.uint64).reshape(-1, min(128, 1 << problem.width))
        picked = np.random.default_rng(0).permutation(len(runs))[: max(len(runs) // fraction, 128)]
        masks = np.setdiff1d(runs[picked], np.zeros(1, np.uint64))
        events.clear()
        engine.summarise(problem, resolve(procedures), masks, (5, problem.width))
        spent: Counter[str] = Counter()
        for name, start, end in events:
            spent[name] += cupy.cuda.get_elapsed_time(start, end) * (
                1 if name == "prepare" else len(runs) / len(picked)
            )
        times[f"{problem.matrix.name} {problem.rows}/{problem.reference_rows}/{problem.width}"] = spent
    table = pd.DataFrame(times).T.fillna(0)
    table["all"] = table.sum(axis=1)
    table.loc["all"] = table.sum()
    click.echo(f"{engine.description}; milliseconds; matrices as test rows/reference rows/detectors")
    click.echo(table.round(1).to_csv(), nl=False)


if __name__ == "__main__":
    main()
