"""Options for reading tables, shared by every subcommand that takes data or scores."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpuens.data.formats import FILE_OPTIONS

SCORE_OPTIONS = ("label", "anomaly_label", "normal_label", "ignore", "keep", "reference", "invert", *FILE_OPTIONS)

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _columns(name: str, text: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="COLUMNS", multiple=True, help=text)


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


#: Passes the keyword arguments that `gpuens.data.formats.FILE_OPTIONS` names.
file_options = _together(
    click.option("--sheet", metavar="NAME", help="The worksheet or HDF5 group to read."),
    click.option("--separator", metavar="CHARACTER", help="What stands between a text file's cells; or tab, or space."),
    click.option("--decimal", metavar="MARK", help="A text file's decimal mark: '.' or ','."),
    click.option("--skip-rows", metavar="N", type=click.IntRange(0), help="Pass over this many lines at the top."),
)

_common = _together(
    click.option("--label", metavar="COLUMN", show_default="found by name", help="The column that holds the labels."),
    click.option("--anomaly-label", metavar="VALUE", multiple=True, help="A label that marks anomalies; repeatable."),
    click.option("--normal-label", metavar="VALUE", multiple=True, help="A label that marks normal rows; repeatable."),
    _columns("--ignore", "Columns to leave out, separated by commas."),
    _columns("--keep", "Columns to use although they look like ids or the labels."),
    file_options,
)

#: Passes the keyword arguments of `gpuens.read_table`.
table_options = _together(_common, _columns("--categorical", "Columns whose numbers are codes for categories."))

#: Passes the keyword arguments of `gpuens.load_scores`, which `SCORE_OPTIONS` names.
score_table_options = _together(
    _common,
    click.option("--reference", type=click.Path(dir_okay=False), help="The same detectors' scores on normal rows."),
    _columns("--invert", "Detectors whose lower scores are the more anomalous."),
)
