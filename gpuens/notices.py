"""Notices and progress, both on standard error, and how any message names a setting.

Notices go to the ``gpuens`` logger. Python prints its warnings by default; the command line prints all of them.
"""

import logging
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("gpuens")

_SECONDS_BETWEEN_PLAIN_LINES = 10

_on_command_line = False  # one flag for the process, so that the command's threads see it too


def option(name: str, value: object = None) -> str:
    """Spell a setting as this user would type it: ``--anomaly-label worn``, or in Python ``anomaly_label='worn'``.

    `name` is the Python argument. Without a `value` it gives ``--anomaly-label`` or ``anomaly_label=``. True stands
    for a flag.
    """
    if not _on_command_line:
        return f"{name}=" if value is None else f"{name}={value!r}"
    flag = "--" + name.replace("_", "-")
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


@contextmanager
def command_line() -> Iterator[None]:
    """Make `option` spell settings as options of the command."""
    global _on_command_line
    before, _on_command_line = _on_command_line, True
    try:
        yield
    finally:
        _on_command_line = before


class _LineWriter:
    """Turns tqdm's redraws into one notice each, for logs."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info(text.strip())

    def flush(self) -> None:
        pass


@contextmanager
def progress(label: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yield a function that reports finished work: a bar on a terminal, plain lines elsewhere.

    Nothing is shown unless the logger is at level INFO or below.
    """
    from tqdm import tqdm

    where: dict[str, Any]
    if sys.stderr.isatty():
        bar, where = "|{bar}|", {"leave": False}
    else:
        pause = _SECONDS_BETWEEN_PLAIN_LINES
        bar, where = "", {"file": _LineWriter(), "mininterval": pause, "maxinterval": 10 * pause, "delay": pause}
    layout = "{desc}: {percentage:3.0f}%" + bar + " {elapsed} elapsed, {remaining} left"
    quiet = not log.isEnabledFor(logging.INFO)
    with tqdm(total=total, desc=label, bar_format=layout, smoothing=0.05, miniters=0, disable=quiet, **where) as meter:
        yield lambda amount: meter.update(min(amount, total - meter.n))
