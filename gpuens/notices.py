"""Notices and progress, both on standard error.

Notices go to the ``gpuens`` logger. Python prints its warnings by default; the command line prints all of them.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("gpuens")

_SECONDS_BETWEEN_PLAIN_LINES = 10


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
