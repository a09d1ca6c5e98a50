"""``gpuens stack``."""

from pathlib import Path
from typing import Any

import click

from gpuens.cli import options
from gpuens.cli.reading import table_options
from gpuens.files import check_output
from gpuens.notices import log
from gpuens.tabulate import FORMATS

_PATH = click.Path(path_type=Path)


@click.command(short_help="Cross-validate a supervised stack of tree ensembles.")
@click.argument("data", type=_PATH)
@click.option("--folds", type=click.IntRange(2), default=10, help="Stratified folds of the cross-validation.")
@click.option("--repeats", type=click.IntRange(1, 1000), default=1, help="Seeds to run; more than 1 adds the spread.")
@click.option("--format", type=click.Choice(FORMATS), default="text", help="How to print the table.")
@click.option("--save", metavar="MODEL", type=_PATH, help="Fit the stack on all rows and save it for `gpuens predict`.")
@click.option(
    "--save-scores",
    metavar="SCORES.npz",
    type=_PATH,
    help="Save the base learners' out-of-fold probabilities for `gpuens sweep`.",
)
@options.group
@options.time
@table_options
@options.seed
@options.jobs
@options.overwrite
@options.quiet
def stack(
    data: Path,
    folds: int,
    repeats: int,
    format: str,
    save: Path | None,
    save_scores: Path | None,
    group: str | None,
    time: str | None,
    seed: int,
    jobs: int | None,
    overwrite: bool,
    **reading: Any,
) -> None:
    """Cross-validate five supervised learners and their stack on the labelled table DATA.

    The stack is logistic regression on the out-of-fold probabilities of Rotation Forest, Random Forest, Bagging and
    AdaBoost.
    """
    if save:
        check_output(save, overwrite, [data, save_scores], ".model")
    if save_scores:
        check_output(save_scores, overwrite, [data], ".npz")
        if save_scores.suffix.lower() != ".npz":
            raise click.BadParameter("the name must end in .npz.", param_hint="--save-scores")

    import gpuens
    from gpuens.data.dependence import column_named
    from gpuens.supervised.report import report

    table = gpuens.read_table(data, group=column_named(group), time=column_named(time), **reading)
    evaluation = gpuens.evaluate_stack(
        table, folds=folds, repeats=repeats, group=group, time=time, seed=seed, jobs=jobs
    )
    if save:
        gpuens.StackModel.fit(table, group=group, time=time, seed=seed, jobs=jobs).save(save, overwrite)
        log.info(f"Saved the stack to {save}.")
    if save_scores:
        gpuens.save_scores(evaluation.score_matrix(), save_scores, overwrite)
        log.info(f"Saved the out-of-fold probabilities to {save_scores}.")
    click.echo(report(evaluation, format))  # last, so that a closed pipe loses nothing
