"""What a worker is asked to do, and what one detector yields."""

from dataclasses import dataclass

import numpy as np

from gpuens.data.split import Sample
from gpuens.detectors.frozen.batch import Fitted
from gpuens.detectors.specs import Detector

BATCH_DEPENDENT = "a row's score depends on the other rows of its batch, or changes between calls"
OVER_BUDGET = "the time budget is too short"

_ROWS_PER_TIMEOUT = 100_000


@dataclass(frozen=True)
class Job:
    """Fit a detector, and score some rows.

    Attributes
    ----------
    as_member : bool
        The detector is meant for a model, so it must score a row alike in any batch, and its fit is sent back.
    """

    detector: Detector
    seed: int
    as_member: bool = False


@dataclass(frozen=True, eq=False)
class Column:
    """One detector's scores of each part of a sample, or the reason why there are none."""

    scores: tuple[np.ndarray, ...] = ()
    seconds: float = 0.0
    fitted: Fitted | None = None
    failure: str = ""
    too_slow: bool = False  # it computed for all of `seconds` without finishing
    cached: bool = False

    @classmethod
    def timed_out(cls, seconds: float, too_slow: bool) -> "Column":
        """Return the column of a detector that was stopped after `seconds`."""
        return cls(seconds=seconds, failure=f"it took over {seconds:.3g} s, its timeout", too_slow=too_slow)


def seconds_allowed(timeout: float, sample: Sample) -> float:
    """Return the time limit for a sample. It grows with the rows to score, so that no table is too long for it."""
    return timeout * max(1, sum(map(len, sample.scored)) / _ROWS_PER_TIMEOUT)
