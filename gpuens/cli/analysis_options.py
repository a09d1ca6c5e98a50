"""The options of the commands that analyse a study."""

from collections.abc import Callable

import click

from gpuens.cli import options

_OPTIONS = (
    click.option("-p", "--procedure", metavar="NAME", show_default="the best", help="The procedure to look into."),
    click.option(
        "--baseline",
        type=click.Choice(["members", "pool"]),
        default="members",
        help="Compare a subset with its own members, or with all detectors of its data set.",
    ),
    click.option(
        "--weighting",
        type=click.Choice(["dataset", "subset"]),
        default="dataset",
        help="Count each data set once, or each subset.",
    ),
    click.option("--dataset", "datasets", metavar="NAME", multiple=True, help="Only this data set; may be repeated."),
    options.seed,
)


def shared(command: Callable) -> Callable:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
