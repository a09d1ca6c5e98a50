"""What one detector yields on one split."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Column:
    """One detector's scores on the test and reference rows, or the reason why there are none."""

    test: np.ndarray | None = None
    reference: np.ndarray | None = None
    seconds: float = 0.0
    failure: str = ""
    too_slow: bool = False  # it computed for all of `seconds` without finishing
    cached: bool = False

    @classmethod
    def timed_out(cls, seconds: float, too_slow: bool) -> "Column":
        """Return the column of a detector that was stopped after `seconds`."""
        return cls(seconds=seconds, failure=f"it took over {seconds:g} s (--timeout)", too_slow=too_slow)
