"""``gpuens table``."""

import click

from gpuens.cli import analysis_options, options
from gpuens.notices import log
from gpuens.tabulate import FORMATS


@click.command()
@click.argument("study", type=click.Path())
@analysis_options.baseline
@analysis_options.weighting
@analysis_options.sources
@click.option(
    "--show",
    type=click.Choice(["procedures", "by-dataset", "datasets", "detectors"]),
    default="procedures",
    help="The averages; the same per data set; the data sets; or single detectors, with those left out.",
)
@click.option("--format", type=click.Choice(FORMATS), default="text")
@options.quiet
def table(study: str, baseline: str, weighting: str, sources: str | None, show: str, format: str) -> None:
    """Print how each procedure did in a study, on average over subsets and data sets.

    \b
    auc     the ensemble's ROC-AUC (ap: average precision)
    ge_*    the share of ensembles at least as good as the worst, mean and best single detector
    dauc_*  the gain in AUC over that detector
    derr_*  the fall in ln(1 - AUC) from that detector
    """
    if sources and show != "procedures":
        raise click.UsageError("--sources goes with --show procedures: the other tables do not average data sets.")
    from gpuens.analysis.tables import format_table
    from gpuens.study.store import load_study

    results = load_study(study)
    views = {
        "procedures": lambda: results.table(baseline, weighting, sources),
        "by-dataset": lambda: results.by_dataset(baseline),
        "datasets": results.overview,
        "detectors": results.detectors,
    }
    frame = views[show]()
    for caveat in results.caveats()[int("partial" in frame) :]:  # a table of averages has said that it is partial
        log.warning(caveat)
    click.echo(format_table(frame, format))
