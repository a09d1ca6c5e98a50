"""Redraw figure 1 of Klüttermann and Müller: what OCSVM, HBOS and their mean consider normal in two dimensions.

The points are made up, as the paper does not give its own.

\b
    python scripts/figure1.py -o figure1.png
"""

from pathlib import Path

import click
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from pyod.models.hbos import HBOS
from pyod.models.ocsvm import OCSVM

from gpuens import GpuensError
from gpuens.cli import options
from gpuens.files import atomic_output

NORMAL_SHARE = 0.95
AXIS = np.linspace(-2.6, 2.6, 200)


def points(count: int, random: np.random.Generator) -> np.ndarray:
    """Draw from an N: two vertical strokes, which suit HBOS's axis-parallel bins, and a diagonal, which does not."""
    along, stroke = random.uniform(-1.5, 1.5, count), random.integers(3, size=count)
    x = np.choose(stroke, [-1.5, -along, 1.5])
    return np.column_stack([x, along]) + random.normal(scale=0.1, size=(count, 2))


def scores(train: np.ndarray, reference: np.ndarray, rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return both detectors' z-scores for `rows`, and their mean: the procedure ``mean:zscore``."""
    found = {}
    for name, detector in {"OCSVM": OCSVM(), "HBOS": HBOS()}.items():
        usual = detector.fit(train).decision_function(reference)
        found[name] = (detector.decision_function(rows) - usual.mean()) / usual.std()
    return found | {"Their mean": np.mean(list(found.values()), axis=0)}


def draw(seed: int) -> Figure:
    random = np.random.default_rng(seed)
    train, reference = points(800, random), points(400, random)
    grid = np.stack(np.meshgrid(AXIS, AXIS), axis=-1).reshape(-1, 2)
    figure = Figure((9, 3.8), layout="constrained")
    for axes, (name, values) in zip(
        figure.subplots(1, 3), scores(train, reference, np.vstack([reference, grid])).items(), strict=True
    ):
        limit, field = np.quantile(values[: len(reference)], NORMAL_SHARE), values[len(reference) :]
        axes.contourf(AXIS, AXIS, field.reshape(len(AXIS), -1), [field.min(), limit], colors="#a9d1ec")
        axes.scatter(*train.T, s=2, color="#1f2937", label="training points")
        axes.set(title=f"{name}: {np.mean(field <= limit):.0%} of the area", xticks=[], yticks=[], aspect="equal")
    region = Patch(color="#a9d1ec", label=f"considered normal ({NORMAL_SHARE:.0%} of held-back points)")
    figure.legend(handles=[axes.collections[-1], region], loc="outside lower center", ncols=2, frameon=False)
    return figure


@click.command(help=__doc__)
@click.option("-o", "--output", required=True, type=click.Path(path_type=Path), help="A .png, .pdf or .svg file.")
@options.seed
@options.overwrite
def main(output: Path, seed: int, overwrite: bool) -> None:
    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise click.UsageError(f"{output} must end in .png, .pdf or .svg.")
    try:
        with atomic_output(output, overwrite) as temporary:
            draw(seed).savefig(temporary, dpi=110)
    except GpuensError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
