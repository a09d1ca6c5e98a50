"""``gpuens analyse``."""

from typing import Any

import click

from gpuens.cli import analysis_options, options
from gpuens.notices import log
from gpuens.tabulate import FORMATS

_VIEWS = (
    "findings", "table", "ranking", "pairwise", "repeats", "contributions", "added-value", "interactions", "shapley",
    "sizes", "best", "left-out",
)  # fmt: skip
_BY_DETECTOR = ("contributions", "interactions", "shapley")


@click.command()
@click.argument("study", type=click.Path())
@click.option("--show", type=click.Choice(_VIEWS), default="findings", metavar="VIEW", help="One of those above.")
@analysis_options.shared
@click.option("--by-dataset", is_flag=True, help="Give contributions, interactions or shapley for each data set.")
@click.option(
    "--top", type=click.IntRange(1, 10), show_default="10, or 1 of several", help="Best subsets per data set."
)
@click.option("--format", type=click.Choice(FORMATS), default="text")
@options.quiet
def analyse(
    study: str, show: str, procedure: str | None, by_dataset: bool, top: int | None, format: str, **settings: Any
) -> None:
    """Say which procedure and which detectors to use, and how sure that is.

    \b
    findings       the answers in plain sentences
    table          the ten measures, with mean ranks and 95% intervals over sources
    ranking        procedures by AUC, each with its gap to the best, or to --procedure
    pairwise       which pairs of procedures can be told apart, or which from --procedure
    repeats        each data set's mean AUC, and its spread between repeats
    contributions  mean AUC of the subsets that hold a detector, minus that of all
    added-value    the whole pool with and without each detector
    interactions   mean AUC of the subsets that hold a pair, minus the average for either one
    shapley        each detector's exact Shapley value
    sizes          AUC against ensemble size
    best           the best subsets; optimistic, being picked on the same labels
    left-out       the detectors, data sets and columns that were not used, and why
    """
    if by_dataset and show not in _BY_DETECTOR:
        raise click.UsageError(f"--by-dataset goes with --show {', '.join(_BY_DETECTOR)}.")
    if top and show != "best":
        raise click.UsageError("--top goes with --show best.")
    if procedure and show in ("table", "left-out"):
        raise click.UsageError(f"--show {show} covers all procedures, so it takes no --procedure.")
    from gpuens.analysis import answers, findings
    from gpuens.analysis.tables import format_table

    analysis = answers.analyse(study, **settings)
    if show == "findings":
        frame = findings.findings(analysis, procedure)
        click.echo(findings.as_text(analysis, frame) if format == "text" else format_table(frame.to_frame(), format))
        return
    answer = getattr(analysis, "best_subsets" if show == "best" else show.replace("-", "_"))
    if show == "best":
        frame = answer(procedure, top)
    elif show in ("table", "left-out"):
        frame = answer()
    else:
        frame = answer(procedure, by_dataset=True) if by_dataset else answer(procedure)
        if show != "pairwise":
            log.info(f"{'Against' if show == 'ranking' else 'Under'} {analysis.procedure(procedure)}:")
    click.echo(format_table(frame, format))
