"""``gpuens compare``."""

from typing import Any

import click

from gpuens.cli import analysis_options, options, reading
from gpuens.tabulate import FORMATS

_VIEWS = {
    "table": "table",
    "datasets": "by_dataset",
    "values": "values",
    "pairwise": "pairwise",
    "added-value": "added_value",
}


@click.command()
@click.argument("scores", nargs=-1, required=True, type=click.Path())
@click.option(
    "-e",
    "--ensemble",
    "ensembles",
    metavar="ENSEMBLE",
    multiple=True,
    required=True,
    help="One to compare; repeatable.",
)
@click.option("--show", type=click.Choice(list(_VIEWS)), default="table", metavar="VIEW", help="One of those above.")
@click.option(
    "--metric",
    type=click.Choice(["auc", "ap", "precision_at_n"]),
    default="auc",
    help="The one that ranks, gaps and tests use.",
)
@analysis_options.sources
@click.option("--format", type=click.Choice(FORMATS), default="text")
@click.option("--figure", metavar="FILE", help="Save the critical-difference diagram as .pdf, .png or .svg.")
@click.option(
    "--plugin", "plugins", metavar="FILE.py", multiple=True, help="Run this file, which registers procedures."
)
@options.seed
@reading.score_table_options
@options.overwrite
@options.quiet
def compare(
    scores: tuple[str, ...],
    ensembles: tuple[str, ...],
    show: str,
    format: str,
    figure: str | None,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Set named ensembles and single detectors side by side, across data sets.

    SCORES is files, or folders of them. An ENSEMBLE is a detector (knn), members and a procedure
    (gmm+knn@mean:zscore), or the paper's recipe (paper). Among members, all means every detector. End it with
    "as LABEL" to name it. The others are compared with the first.

    \b
    table        AUC, average precision and precision at n; gaps, ranks, wins and losses
    datasets     one metric for each data set and ensemble
    values       all three metrics for each data set and ensemble
    pairwise     which pairs can be told apart
    added-value  what each member adds to the first ensemble with a procedure

    \b
    Example:
      gpuens compare scores/ -e 'iforest+knn+gmm@mean:zscore' -e paper -e knn
    """
    from gpuens.analysis import comparison
    from gpuens.analysis.tables import format_table

    if figure is not None:
        from gpuens.analysis.drawing import check_figure

        check_figure(figure, overwrite, [*scores, *settings["plugins"], settings["sources"]])
    how_to_read = {name: settings.pop(name) for name in reading.SCORE_OPTIONS}
    result = comparison.compare(scores, ensembles, reading=how_to_read, **settings)
    is_summary = (show, format) == ("table", "text")
    text = str(result) if is_summary else format_table(getattr(result, _VIEWS[show])(), format)
    if figure is not None:
        result.save_figure(figure, overwrite)
    click.echo(text)
