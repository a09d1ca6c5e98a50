"""``gpuens predict``."""

import sys
from pathlib import Path

import click

from gpuens.cli import options
from gpuens.files import atomic_output

_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(short_help="Score new rows with a saved model.")
@click.argument("model", type=_PATH)
@click.argument("data", type=_PATH)
@click.option("-o", "--output", metavar="FILE.csv", type=click.Path(path_type=Path), help="Write here, not to stdout.")
@click.option("--shares", is_flag=True, help="Add each member's share in raising the row's score.")
@click.option("--sheet", metavar="NAME", help="The worksheet or HDF5 group to read.")
@options.overwrite
@options.quiet
def predict(model: Path, data: Path, output: Path | None, shares: bool, sheet: str | None, overwrite: bool) -> None:
    """Write a score and a 0/1 label for each row of DATA, in its order, as CSV.

    MODEL comes from `gpuens select`, `gpuens stack --save` or Ensemble.save. Columns are matched by name, and others
    are ignored. A higher score is more anomalous.
    """
    if output and output.resolve() in (model.resolve(), data.resolve()):
        raise click.UsageError("MODEL, DATA and --output must be different files.")
    if output and output.suffix.lower() not in ("", ".csv", ".txt"):
        raise click.BadParameter("the result is CSV, so the name should end in .csv.", param_hint="--output")

    from gpuens.models.prediction import predict_chunks, write_csv

    chunks = predict_chunks(model, data, shares=shares, sheet=sheet)
    if output is None:
        write_csv(chunks, sys.stdout.buffer)
    else:
        with atomic_output(output, overwrite) as temporary, temporary.open("wb") as file:
            write_csv(chunks, file)
