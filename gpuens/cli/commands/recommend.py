"""``gpuens recommend``."""

import shlex
from typing import Any

import click

from gpuens.cli import analysis_options, options, reading
from gpuens.notices import log
from gpuens.tabulate import FORMATS

_POSITIVE = click.FloatRange(0, min_open=True)


@click.command(short_help="Find the ensemble that does best across data sets.")
@click.argument("scores", nargs=-1, required=True, type=click.Path())
@analysis_options.sources
@click.option(
    "-p",
    "--procedures",
    metavar="LIST",
    multiple=True,
    show_default="mean:zscore,max:zscore,max:minmax",
    help="Those to search.",
)
@click.option("--max-size", type=click.IntRange(1), help="The most members.")
@click.option("--max-seconds", type=_POSITIVE, metavar="SECONDS", help="The most that the members may cost on average.")
@click.option("--include", metavar="DETECTORS", multiple=True, help="Force these in.")
@click.option("--exclude", metavar="DETECTORS", multiple=True, help="Keep these out.")
@click.option("--metric", type=click.Choice(["auc", "ap"]), default="auc", help="ROC-AUC, or average precision.")
@click.option("--effort", type=_POSITIVE, default=1, metavar="FACTOR", help="Scale the search's fixed amount of work.")
@click.option("--format", type=click.Choice(FORMATS), default="text", help="How to print the result.")
@reading.score_table_options
@options.seed
@options.backend
@options.jobs
@options.quiet
def recommend(scores: tuple[str, ...], procedures: tuple[str, ...], format: str, **settings: Any) -> None:
    """Find the cheapest fixed ensemble within noise of the best across data sets, for use where there are no labels.

    SCORES is files, or folders of them, from at least two sources. Detectors are matched by name, and the pools may
    differ. The figure reported is that of the whole choice on sources that were left out of it.

    \b
    Example:
      gpuens recommend scores/ --sources sources.csv --max-size 3
    """
    import gpuens

    how_to_read = {name: settings.pop(name) for name in reading.SCORE_OPTIONS}
    found = gpuens.recommend(scores, ",".join(procedures) or None, reading=how_to_read, **settings)
    click.echo(found.report(format))
    log.info(f"To use it: gpuens detect DATA -e {shlex.quote(found.recipe)}")
