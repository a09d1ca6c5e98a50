"""``gpuens detect``."""

from pathlib import Path
from typing import Any

import click

from gpuens.cli import options, reading

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(path_type=Path)


@click.command(short_help="Find the odd rows of a table, without labels.")
@click.argument("data", type=_INPUT)
@click.option("--train", metavar="FILE", type=_INPUT, help="Rows that are known to be normal.")
@click.option("-o", "--output", metavar="FILE.csv", type=_OUTPUT, help="Write all rows, in their order.")
@click.option("--save", metavar="MODEL", type=_OUTPUT, help="Save a model for `gpuens predict`.")
@click.option("--report", metavar="FILE.html", type=_OUTPUT, help="Write a page with the distribution of the scores.")
@click.option("--fdr", type=float, metavar="SHARE", show_default="0.1", help="The false-discovery rate of the labels.")
@click.option("--contamination", type=float, metavar="SHARE", help="Flag this share of the rows instead.")
@click.option("--top", type=int, metavar="N", help="Flag this many rows instead.")
@click.option(
    "-e",
    "--ensemble",
    metavar="ENSEMBLE",
    show_default="clean with --train, else contaminated",
    help="A preset, detectors as in `gpuens score`, or what `gpuens recommend` printed.",
)
@click.option("--no-rows", is_flag=True, help="Use only detectors that put no training rows into a saved model.")
@click.option("--with-rows", is_flag=True, help="Save a detector that cannot be frozen, with all its training rows.")
@reading.table_options
@options.seed
@options.jobs
@options.overwrite
@options.quiet
def detect(data: Path, **settings: Any) -> None:
    """Print the most suspicious rows of DATA, and the features that make each one odd.

    It needs no labels. A label column is used only to say how well it did. Every row gets a score and a conformal
    p-value. Rows are flagged so that a table without anomalies raises almost no alarm.

    \b
    Example:
      gpuens detect today.csv --train last_month.csv -o scored.csv
    """
    from gpuens.detection.detecting import detection

    click.echo(detection(data, **settings))
