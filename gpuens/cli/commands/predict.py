"""``gpuens predict``."""

import sys
from pathlib import Path
from typing import Any

import click

from gpuens.cli import options, reading
from gpuens.files import atomic_output, check_output

_PATH = click.Path(exists=True, dir_okay=False, path_type=Path)


@click.command(short_help="Score new rows with a saved model.")
@click.argument("model", type=_PATH)
@click.argument("data", type=_PATH)
@click.option("-o", "--output", metavar="FILE.csv", type=click.Path(path_type=Path), help="Write here, not to stdout.")
@click.option("--shares", is_flag=True, help="Add each member's share in raising the row's score.")
@reading.file_options
@options.overwrite
@options.quiet
def predict(model: Path, data: Path, output: Path | None, shares: bool, overwrite: bool, **file_options: Any) -> None:
    """Write a score, a 0/1 label and a note for each row of DATA, in its order, as CSV.

    MODEL comes from `gpuens select`, `gpuens stack --save` or Ensemble.save. Columns are matched by name, and others
    are ignored. A higher score is more anomalous. The note names what was missing, unreadable, unseen or out of range.
    """
    if output:
        check_output(output, overwrite, [model, data], ".csv")

    from gpuens.models.csv_output import write_csv
    from gpuens.models.prediction import predict_chunks

    chunks = predict_chunks(model, data, shares=shares, **file_options)
    if output is None:
        write_csv(chunks, sys.stdout.buffer)
    else:
        with atomic_output(output, overwrite) as temporary, temporary.open("wb") as file:
            write_csv(chunks, file)
