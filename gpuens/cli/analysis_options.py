"""The options of the commands that analyse a study."""

from collections.abc import Callable

import click

from gpuens.cli import options

baseline = click.option(
    "--baseline",
    type=click.Choice(["members", "pool"]),
    default="members",
    help="Compare a subset with its own members, or with all detectors of its data set.",
)
weighting = click.option(
    "--weighting",
    type=click.Choice(["dataset", "subset"]),
    default="dataset",
    help="Count each data set (or source) once, or each subset.",
)
sources = click.option(
    "--sources",
    metavar="FILE",
    type=click.Path(),
    help="A table with the columns dataset and source. Variants of one source count once.",
)
_procedure = click.option("-p", "--procedure", metavar="NAME", show_default="the best", help="The one to look into.")
_datasets = click.option("--dataset", "datasets", metavar="NAME", multiple=True, help="Only this data set; repeatable.")


def shared(command: Callable) -> Callable:
    """Pass `procedure` and the keyword arguments of `gpuens.analyse`."""
    return _procedure(baseline(weighting(_datasets(sources(options.seed(command))))))
