"""Where a card's time goes, by CUDA events. From the checkout: python -m benchmarks.kernel_times --help"""

from collections import Counter
from typing import Any

import click
import pandas as pd

import gpuens
from gpuens.data.scores import score_files
from gpuens.engine.cuda.backend import CudaBackend
from gpuens.engine.cuda.card import Card
from gpuens.engine.engine import Engine
from gpuens.engine.problem import METRICS, Problem
from gpuens.procedures.registry import resolve


@click.command()
@click.argument("paths", metavar="SCORES...", nargs=-1, required=True, type=click.Path(exists=True))
@click.option("--procedures", default="*", help="Names or globs, separated by commas.")
@click.option("--metric", type=click.Choice(METRICS), default="auc")
@click.option(
    "--fixed-bits", default=0, help="Time only the subsets with given values of this many bits, and scale up."
)
def main(paths: tuple[str, ...], procedures: str, metric: str, fixed_bits: int) -> None:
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
        problem = Problem(gpuens.load_scores(path), metric)
        shift = max(0, min(fixed_bits, problem.width - 10))
        length = 1 << problem.width - shift
        first = (0x5555555555555555 >> 64 - shift) * length  # every other fixed bit is set, so sizes are average
        events.clear()
        engine.summarise(problem, resolve(procedures), range(max(first, 1), first + length), (5, problem.width))
        spent: Counter[str] = Counter()
        for name, start, end in events:
            spent[name] += cupy.cuda.get_elapsed_time(start, end) * (1 if name == "prepare" else 1 << shift)
        times[f"{problem.matrix.name} {problem.rows}/{problem.reference_rows}/{problem.width}"] = spent
    table = pd.DataFrame(times).T.fillna(0)
    table["all"] = table.sum(axis=1)
    table.loc["all"] = table.sum()
    click.echo(f"{engine.description}; milliseconds; matrices as test rows/reference rows/detectors")
    click.echo(table.round(1).to_csv(), nl=False)


if __name__ == "__main__":
    main()
