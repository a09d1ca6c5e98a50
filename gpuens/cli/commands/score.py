"""``gpuens score``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuens.cli import options, reading

if TYPE_CHECKING:
    from gpuens.data.matrix import ScoreMatrix

_POSITIVE = click.FloatRange(0, min_open=True)


@click.command()
@click.argument("data", nargs=-1, required=True, type=click.Path())
@click.option("-o", "--output", required=True, metavar="DIR", help="The folder that receives NAME.npz for each file.")
@click.option(
    "-d",
    "--detectors",
    metavar="LIST",
    multiple=True,
    default=["all"],
    help="Presets (all: the paper's 21; paper: the twelve it recommends; quick) and PyOD detectors, separated by "
    "commas. knn:n_neighbors=5/10/20 makes a grid; all,-anogan removes one.",
)
@click.option(
    "--protocol",
    type=click.Choice(["paper", "natural"]),
    default="paper",
    help="Test as many normal rows as anomalies, or keep the data's anomaly rate.",
)
@click.option("--train", type=click.Path(dir_okay=False), help="Train on this file, and test on all rows of DATA.")
@click.option("--timeout", type=_POSITIVE, default=60, metavar="SECONDS", help="Time allowed to each detector.")
@click.option("--memory", type=_POSITIVE, default=4, metavar="GB", help="Memory allowed to each detector.")
@click.option("--cache/--no-cache", default=True, help="Reuse finished columns. GPUENS_CACHE sets where they are kept.")
@reading.table_options
@options.seed
@options.jobs
@options.scheduler
@options.overwrite
@options.quiet
def score(data: tuple[str, ...], output: str, **settings: Any) -> None:
    """Run anomaly detectors on labelled tables, and save score matrices for `gpuens sweep`.

    DATA is files, or folders of them: CSV, TSV, Parquet, xlsx, npz, mat, ARFF or HDF5. A detector that fails
    costs only its own column. Running again, or with more detectors, fits only what is missing.

    \b
    Example:
      gpuens score pumps.csv -o scores -d quick
    """
    from gpuens.detectors.batch import score_to_folder

    score_to_folder(data, output, on_saved=_show, **settings)


def _show(path: Path, matrix: "ScoreMatrix") -> None:
    from tqdm import tqdm

    asked = len(matrix.names) + len(matrix.left_out)
    seconds = 0 if matrix.seconds is None else matrix.seconds.sum()
    with tqdm.external_write_mode():
        click.echo(f"{path}: {len(matrix.names)} of {asked} detectors, which took {seconds:.1f} s")
