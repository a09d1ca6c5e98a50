"""Ctrl-C and SIGTERM during a sweep."""

import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

_DEFAULTS: dict[signal.Signals, Any] = {signal.SIGTERM: signal.SIG_DFL, signal.SIGINT: signal.default_int_handler}


@contextmanager
def stoppable() -> Iterator[Callable[[], None]]:
    """Make SIGTERM unwind the stack, as Ctrl-C does. A signal that the program handles itself is left alone.

    An exception cannot leave a finaliser, and must not cut into the compiler's callbacks. A signal that arrives
    there takes effect when the yielded function is called.
    """
    received: list[BaseException] = []
    in_main, report = threading.current_thread() is threading.main_thread(), sys.unraisablehook
    taken = [number for number, default in _DEFAULTS.items() if in_main and signal.getsignal(number) == default]

    def check() -> None:
        if received:
            raise received[0]

    def stop(number: int, frame: FrameType | None) -> None:
        received.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))
        if not any("llvmlite" in caller.f_code.co_filename for caller, _ in traceback.walk_stack(frame)):
            check()

    for number in taken:
        signal.signal(number, stop)
        sys.unraisablehook = lambda dropped: None if dropped.exc_value in received else report(dropped)
    try:
        yield check
    finally:
        for number in taken:
            signal.signal(number, _DEFAULTS[number])
            sys.unraisablehook = report
