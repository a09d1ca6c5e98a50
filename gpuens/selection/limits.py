"""What an ensemble may hold, and what it costs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.engine.problem import MOST_DETECTORS
from gpuens.errors import InputError


@dataclass(frozen=True)
class Limits:
    """Limits on an ensemble, and its members' costs.

    Attributes
    ----------
    seconds : mapping of str to float
        Empty if they are unknown.
    prices : mapping of str to int
        An ensemble's price, the sum of its members', is the one measure of "small and cheap".
    """

    seconds: Mapping[str, float]
    prices: Mapping[str, int]
    include: tuple[str, ...] = ()
    max_size: int = MOST_DETECTORS
    max_seconds: float = np.inf

    @classmethod
    def of(
        cls,
        matrix: ScoreMatrix,
        include: Iterable[str] = (),
        max_size: int | None = None,
        max_seconds: float | None = None,
    ) -> "Limits":
        """Return the limits on the detectors of one matrix."""
        seconds = {}
        if matrix.seconds is not None and (np.isfinite(matrix.seconds) & (matrix.seconds >= 0)).all():
            seconds = dict(zip(matrix.names, matrix.seconds.tolist(), strict=True))
        elif max_seconds is not None:
            raise InputError(f"{matrix.name} does not give every detector's seconds, so --max-seconds cannot apply.")
        return cls.on(matrix.names, seconds, include, max_size, max_seconds)

    @classmethod
    def on(
        cls,
        names: Sequence[str],
        seconds: Mapping[str, float],
        include: Iterable[str] = (),
        max_size: int | None = None,
        max_seconds: float | None = None,
    ) -> "Limits":
        """Check that some ensemble meets the limits. Prices double at 1, 3, 7, ... seconds."""
        prices = {name: 1 << min(int(np.log2(1 + seconds.get(name, 0))), 12) for name in names}
        size = MOST_DETECTORS if max_size is None else min(max_size, MOST_DETECTORS)
        limits = cls(seconds, prices, tuple(include), size, np.inf if max_seconds is None else max_seconds)
        if len(limits.include) > size:
            raise InputError(f"{len(limits.include)} detectors are forced in, but at most {size} are allowed.")
        cheapest = limits.include or [min(names, key=lambda name: seconds.get(name, 0))]
        if not limits.allow(cheapest):
            raise InputError(
                f"No ensemble fits in {max_seconds:g} s: {listing(cheapest)} alone took {limits.cost(cheapest):.3g} s."
            )
        return limits

    def cost(self, members: Iterable[str]) -> float:
        """Return the members' seconds; 0 if they are unknown."""
        return sum(self.seconds.get(name, 0.0) for name in members)

    def price(self, members: Iterable[str]) -> int:
        return sum(self.prices[name] for name in members)

    def allow(self, members: Iterable[str]) -> bool:
        """Say whether these detectors, with the forced ones, stay within the limits."""
        held = dict.fromkeys([*self.include, *members])
        return len(held) <= self.max_size and self.cost(held) <= self.max_seconds

    def fitting(self, names: Iterable[str]) -> list[str]:
        """Return those of some detectors that an ensemble can hold."""
        return [name for name in names if self.allow([name])]

    def most_members(self, names: Iterable[str]) -> int:
        """Return the size of the largest ensemble of these detectors that is allowed."""
        held: list[str] = []
        for name in sorted(names, key=lambda name: (name not in self.include, self.cost([name]))):
            if not self.allow([*held, name]):
                break
            held.append(name)
        return len(held)
