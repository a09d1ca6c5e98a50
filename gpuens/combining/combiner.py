"""What every frozen combiner does: match columns, cope with scores that are no numbers, and explain a row."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gpuens.data.names import listing, match_columns
from gpuens.errors import InputError
from gpuens.notices import log
from gpuens.procedures.normalisers import Affine
from gpuens.storable import storable

SUPERVISED = "supervised"

_LARGEST_ZSCORE = 1e30  # no ScoreMatrix reaches it, and no procedure overflows on it
_ROWS_PER_BLOCK = 4096


class Rule(ABC):
    """The arithmetic of a combiner: a frozen procedure or a supervised head."""

    @abstractmethod
    def score(self, columns: np.ndarray) -> np.ndarray:
        """Score finite, C-ordered (members, rows)."""

    @abstractmethod
    def recipe(self) -> dict[str, Any]:
        """Return what another program needs to combine alike, as lists and numbers."""


@storable
class Combiner:
    """Turns the members' scores into one. It is frozen: a row's score never depends on the other rows.

    Attributes
    ----------
    procedure : str
    members : tuple of str
        The detectors it uses.
    names : tuple of str
        The columns of an array given to `combine`; they include the members.
    rule : Rule
    zscore : Affine
        The members' means and standard deviations on the reference rows.
    far : ndarray
        For each member, the score above which a row counts as an anomaly whatever the rule says.
    highest : float
        The highest combined score at fit.
    """

    procedure: str
    members: tuple[str, ...]
    names: tuple[str, ...]
    rule: Rule
    zscore: Affine
    far: np.ndarray
    highest: float

    def __repr__(self) -> str:
        return f"<Combiner {self.procedure} of {listing(self.members)}>"

    def recipe(self) -> dict[str, Any]:
        """Return what another program needs to combine alike, as lists and numbers."""
        return self.rule.recipe() | ({"far": self.far.tolist()} if np.isfinite(self.far).all() else {})

    def combine(self, scores: Any) -> np.ndarray:
        """Return one score per row; higher is more anomalous.

        `scores` is an array with the columns `names`, or a DataFrame that has the members' columns. A row on which
        a member is NaN, infinite or above `far` scores above every row seen at fit.
        """
        values = self.member_columns(scores)
        self.warn_of_gaps(values)
        return self.of_members(values)

    def shares(self, scores: Any) -> np.ndarray:
        """Return each member's share in raising each row's score, as (rows, members); see `member_shares`."""
        return member_shares(self.of_members, self.member_columns(scores), self.zscore.shift)

    def of_members(self, values: np.ndarray, threshold: float = -np.inf) -> np.ndarray:
        """Combine float64 (rows, members), without checks or notices. See `alarm` for the `threshold`."""
        typical, reach = self.zscore.shift[:, None], _LARGEST_ZSCORE * self.zscore.scale[:, None]
        combined = np.empty(len(values))
        for start in range(0, len(values), _ROWS_PER_BLOCK):
            columns, out = values[start : start + _ROWS_PER_BLOCK].T.copy(), combined[start : start + _ROWS_PER_BLOCK]
            gaps = ~np.isfinite(columns)
            alarming = (gaps | (columns > self.far[:, None])).any(axis=0)
            np.copyto(columns, typical, where=gaps)
            out[:] = self.rule.score(np.clip(columns, typical - reach, typical + reach, out=columns))
            if alarming.any():
                np.maximum(out, self.alarm(threshold), out=out, where=alarming)
        return combined

    def alarm(self, threshold: float) -> float:
        """Return the least score of a row that cannot be judged: above `threshold` and every row seen at fit."""
        highest = max(self.highest, threshold)
        return highest + 1e-6 * max(1.0, abs(highest))

    def warn_of_gaps(self, values: np.ndarray) -> None:
        """Name the members that have no finite score on some of (rows, members)."""
        if not (finite := np.isfinite(values)).all():
            failed = listing(name for name, ok in zip(self.members, finite.all(axis=0), strict=True) if not ok)
            rows = np.count_nonzero(~finite.all(axis=1))
            log.warning(f"No finite score from {failed} on {rows:,} of {len(values):,} rows. They count as anomalies.")

    def member_columns(self, scores: Any) -> np.ndarray:
        """Pick the members' columns from what `combine` takes."""
        if named := hasattr(scores, "columns"):
            given = [str(column) for column in scores.columns]
            scores = scores[[scores.columns[given.index(n)] for n in match_columns("scores", given, self.members)]]
        try:
            values = np.asarray(scores, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise InputError(f"scores must hold real numbers ({error}).") from None
        names = self.members if named else self.names
        if values.ndim != 2 or values.shape[1] != len(names):
            raise InputError(
                f"scores must be rows × {len(names)} detectors ({listing(names)}), but its shape is {values.shape}."
            )
        return values if names == self.members else values[:, [names.index(name) for name in self.members]]


def member_shares(combine: Callable[[np.ndarray], np.ndarray], values: np.ndarray, typical: np.ndarray) -> np.ndarray:
    """Apportion each row's score among the columns of `values`, against a row of `typical` values.

    A member's effect is what the row loses when its value becomes typical, plus what the typical row gains from its
    value. The shares are the positive effects, scaled to sum to 1; they are all 0 if no member raises the score.
    """
    effects, both = np.empty(values.shape), combine(values) - combine(typical[None])
    for member, own in enumerate(np.eye(len(typical), dtype=bool)):
        effects[:, member] = both - combine(np.where(own, typical, values)) + combine(np.where(own, values, typical))
    effects[effects <= 1e-12 * np.abs(both)[:, None]] = 0
    total = effects.sum(axis=1, keepdims=True)
    return effects / np.where(total > 0, total, 1)
