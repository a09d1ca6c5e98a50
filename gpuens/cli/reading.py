"""Options for reading tables, shared by every subcommand that takes data or scores."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

_Command = TypeVar("_Command", bound=Callable[..., Any])


def _columns(name: str, text: str) -> Callable[[_Command], _Command]:
    return click.option(name, metavar="COLUMNS", multiple=True, help=text)


def _together(*options: Callable[[Any], Any]) -> Callable[[_Command], _Command]:
    def decorate(command: _Command) -> _Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


sheet = click.option("--sheet", metavar="NAME", help="The worksheet or HDF5 group to read.")

_common = _together(
    click.option("--label", metavar="COLUMN", show_default="found by name", help="The column that holds the labels."),
    click.option("--anomaly-label", metavar="VALUE", multiple=True, help="A label that marks anomalies; repeatable."),
    _columns("--ignore", "Columns to leave out, separated by commas."),
    _columns("--keep", "Columns to use although they look like ids."),
    sheet,
)

#: Passes the keyword arguments of `gpuens.read_table`: label, anomaly_label, ignore, keep, sheet, categorical.
table_options = _together(_common, _columns("--categorical", "Columns whose numbers are codes for categories."))

#: Passes the keyword arguments of `gpuens.load_scores`: label, anomaly_label, ignore, keep, sheet, reference, invert.
score_table_options = _together(
    _common,
    click.option("--reference", type=click.Path(dir_okay=False), help="The same detectors' scores on normal rows."),
    _columns("--invert", "Detectors whose lower scores are the more anomalous."),
)
