"""The one fold maker: stratified folds that keep dependent rows together."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from gpuens.data.dependence import Dependence


@dataclass(frozen=True, eq=False)
class Folds:
    """Each row's fold, numbered from 0.

    Attributes
    ----------
    honest : bool
        False if a class has so few units that they had to be divided among the folds.
    """

    assigned: np.ndarray
    dependence: Dependence
    honest: bool = True

    @property
    def numbers(self) -> list[int]:
        """The folds that have rows."""
        return np.unique(self.assigned).tolist()

    def held(self, *folds: int) -> np.ndarray:
        """Return the rows of some folds."""
        return np.flatnonzero(np.isin(self.assigned, folds))

    def training(self, *folds: int) -> np.ndarray:
        """Return the rows that a model may see if it is to be tested on some folds: the others, less the gap."""
        allowed, position = ~np.isin(self.assigned, folds), self.dependence.position
        if position is not None and self.honest and not allowed.all():
            held, gap = np.sort(position[~allowed]), self.dependence.gap
            allowed &= held.searchsorted(position - gap, "left") == held.searchsorted(position + gap, "right")
        return np.flatnonzero(allowed)

    def pairs(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the training and the held-out rows of each fold."""
        return [(self.training(fold), self.held(fold)) for fold in self.numbers]

    def take(self, rows: np.ndarray) -> "Folds":
        return Folds(self.assigned[rows], self.dependence.take(rows), self.honest)


def make_folds(y: np.ndarray, count: int, rng: Generator, dependence: Dependence | None = None) -> Folds:
    """Deal rows of the classes 0, 1, ... to at most `count` folds. A class may have fewer rows than there are folds."""
    dependence = dependence or Dependence.none(len(y))
    order = rng.permutation(len(y))
    by_row = Folds(deal(y[order], count)[np.argsort(order)], dependence, honest=dependence.is_none)
    if dependence.is_none:
        return by_row
    units = np.unique(dependence.units, return_inverse=True)[1]
    sizes = np.zeros((units.max() + 1, int(y.max()) + 1))
    np.add.at(sizes, (units, y), 1)
    folds = Folds(_deal_units(sizes, count, rng)[units], dependence)
    # A test inside a test holds out two folds at once, which must leave something of each class to learn from.
    classes = np.unique(y)
    richest = (np.argsort(-np.bincount(folds.assigned[y == label]))[: min(2, count - 1)] for label in classes)
    return folds if all(len(np.unique(y[folds.training(*two)])) == len(classes) for two in richest) else by_row


def divided(dependence: Dependence) -> str:
    """Tell the reader of a report about folds that are not honest."""
    return (
        f"One class lies in too few {dependence.noun} to test on new ones, so rows were tested beside their "
        "neighbours. The figures may be far too good, and how well this does on new data is not known."
    )


def deal(y: np.ndarray, count: int) -> np.ndarray:
    """Deal rows to folds like cards, class after class, and return each row's fold."""
    folds = np.empty(len(y), np.int64)
    folds[np.argsort(y.astype(np.min_scalar_type(y.max())), kind="stable")] = np.arange(len(y)) % count
    return folds


def _deal_units(sizes: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """Deal units, given their (units, classes) rows, back and forth: those with most of the rarest class first."""
    commonest_first = sizes[:, np.argsort(-sizes.sum(axis=0))]
    order = np.lexsort([rng.random(len(sizes)), *(-commonest_first.T)])
    turn, place = np.divmod(np.arange(len(sizes)), count)
    return np.where(turn % 2, count - 1 - place, place)[np.argsort(order)]
