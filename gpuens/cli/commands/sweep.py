"""``gpuens sweep``."""

from pathlib import Path
from typing import Any

import click

from gpuens.cli import options, reading
from gpuens.errors import InputError, PartialFailure
from gpuens.files import check_output
from gpuens.notices import log

_COUNT = click.IntRange(1)
_POSITIVE = click.FloatRange(0, min_open=True)


def _masks(text: str, output: str) -> list[int]:
    if text.startswith("@"):
        file = Path(text[1:])
        check_output(output, True, [file])
        try:
            text = file.read_text("utf-8-sig", "replace")
        except OSError as error:
            raise InputError(f"--masks: cannot read {file}: {error.strerror}.") from None
    try:
        return [int(word, 0) for word in text.replace(",", " ").split()]
    except ValueError as error:
        word = str(error).split(": ", 1)[-1]
        raise InputError(f"--masks: {word} is not a mask such as 7, 0b111 or 0x7.") from None


@click.command()
@click.argument("scores", nargs=-1, required=True, type=click.Path())
@click.option("-o", "--output", required=True, metavar="STUDY.h5", help="The study to write, resume or add to.")
@click.option(
    "-p", "--procedures", metavar="LIST", multiple=True, show_default="the paper's 50", help="Such as 'mean:*,irt'."
)
@click.option("--min-size", type=_COUNT, show_default="5", help="The smallest subset that averages count.")
@click.option("--max-size", type=_COUNT, help="The largest subset to evaluate.")
@click.option("--sample", type=_COUNT, metavar="N", help="Evaluate N random subsets of each matrix.")
@click.option("--masks", metavar="LIST|@FILE", help="Evaluate these subsets; bit j is detector j.")
@click.option("--metric", type=click.Choice(["auc", "ap"]), default="auc", help="ROC-AUC or average precision.")
@click.option("--keep-auc", is_flag=True, help="Store every subset's value too, at 8 bytes each.")
@click.option(
    "--plugin",
    "plugins",
    metavar="FILE.py",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="Run this file. The procedures that it registers join the default ones.",
)
@options.seed
@options.backend
@options.jobs
@click.option("--device-memory", type=_POSITIVE, metavar="GB", show_default="4", help="The most to use on a card.")
@click.option("--devices", metavar="0,1|all", help="Use several cards, through Dask.")
@options.scheduler
@click.option("--shard", metavar="I/N", help="Do part I of N, for `gpuens merge`.")
@click.option("--checkpoint", type=_POSITIVE, default=15, metavar="SECONDS", help="Time between saves.")
@click.option("--dry-run", is_flag=True, help="Print the work, time and memory expected, and stop.")
@reading.score_table_options
@options.overwrite
@options.quiet
def sweep(scores: tuple[str, ...], output: str, procedures: tuple[str, ...], dry_run: bool, **settings: Any) -> None:
    """Evaluate every subset of the detectors in score matrices, and save the summaries as a study.

    SCORES is files, or folders of them: what `gpuens score` writes, or tables with a column per detector and a
    label column. After an interruption, the same command carries on. Further matrices or
    procedures are added to the study.

    \b
    Example:
      gpuens sweep scores/ -o study.h5 && gpuens table study.h5
    """
    from gpuens.study.sweeping import Sweep

    if settings["masks"] is not None:
        settings["masks"] = _masks(settings["masks"], output)
    how_to_read = {name: settings.pop(name) for name in reading.SCORE_OPTIONS}
    request = Sweep(scores, output, ",".join(procedures) if procedures else None, reading=how_to_read, **settings)
    if dry_run:
        click.echo(request.forecast())
        return
    study = request.run()
    if study.failed:
        raise PartialFailure(f"Could not sweep {', '.join(study.failed)}. The other results are in {output}.")
    if study.shard:
        log.info("Shard {} of {} is finished. Join the shards with `gpuens merge`.".format(*study.shard))
    elif not study.complete:
        log.warning(f"{output} is still partial. To finish it, also sweep {study.missing()}.")
    else:
        log.info(f"{output} is complete. See it with `gpuens table`.")
