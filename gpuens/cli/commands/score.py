"""``gpuens score``."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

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
    default=["default"],
    help="Presets (all: the paper's 21; default: those but lmdd and anogan; classical: nor the neural ones; paper: the "
    "twelve it recommends; quick) and detectors, separated by commas. knn:n_neighbors=5/10/20 makes a grid; "
    "all,-anogan removes one.",
)
@click.option("--as-published", is_flag=True, help="Run stock PyOD on all training rows, as the paper did.")
@click.option(
    "--plugin",
    "plugins",
    metavar="FILE.py",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A Python file that calls gpuens.register_detector. Without -d, its detectors join the default ones or, with "
    "--add, are the ones to add.",
)
@click.option("--add", is_flag=True, help="Append the columns to the matrices in DIR, which must have the same split.")
@click.option("--repeats", type=click.IntRange(1, 1000), default=1, help="Splits of each file, with successive seeds.")
@click.option(
    "--protocol",
    type=click.Choice(["paper", "natural", "contaminated", "transductive"]),
    default="paper",
    help="paper and natural train on normal rows, and test on balanced classes or at the data's anomaly rate. "
    "contaminated trains on 70% of all rows. transductive fits and scores all rows.",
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
def score(data: tuple[str, ...], output: str, plugins: tuple[str, ...], **settings: Any) -> None:
    """Run anomaly detectors on labelled tables, and save score matrices for `gpuens sweep`.

    DATA is files, or folders of them: CSV, TSV, Parquet, xlsx, npz, mat, ARFF or HDF5. A detector that fails
    costs only its own column. Running again, or with more detectors, fits only what is missing.

    \b
    Example:
      gpuens score pumps.csv -o scores -d quick
    """
    from gpuens.detectors import catalogue
    from gpuens.detectors.batch import score_to_folder
    from gpuens.procedures.registry import load_plugin

    for plugin in plugins:
        load_plugin(plugin)
    if click.get_current_context().get_parameter_source("detectors") == ParameterSource.DEFAULT:
        own = list(catalogue.registered)
        settings["detectors"] = own if own and settings["add"] else ["default", *own]
    score_to_folder(data, output, on_saved=_show, **settings)


def _show(path: Path, matrix: "ScoreMatrix") -> None:
    from tqdm import tqdm

    asked = len(matrix.names) + len(matrix.left_out)
    seconds = 0 if matrix.seconds is None else matrix.seconds.sum()
    with tqdm.external_write_mode():
        click.echo(f"{path}: {len(matrix.names)} of {asked} detectors, which took {seconds:.1f} s")
