"""Which subsets a sweep evaluates: a sequence of masks, any slice of which is made on demand."""

from dataclasses import dataclass, field
from functools import cache
from math import comb

import numpy as np
from numpy.typing import ArrayLike

from gpuens.errors import InputError

Masks = range | np.ndarray  # a range has step 1; an array is uint64

MOST_SUBSETS = 2**36
_ALWAYS_ENUMERATED_WIDTH = 24


def as_array(masks: Masks) -> np.ndarray:
    return np.arange(masks.start, masks.stop, dtype=np.uint64) if isinstance(masks, range) else masks


def check_masks(masks: ArrayLike, width: int) -> np.ndarray:
    """Return users' masks as uint64, refusing any that is empty or names a detector that does not exist."""
    values = masks if isinstance(masks, np.ndarray) else np.array(masks, dtype=object)
    whole = values.dtype.kind in "iu" or (
        values.dtype == object and all(isinstance(value, int | np.integer) for value in values.flat)
    )
    if values.ndim != 1 or not (whole or values.size == 0):
        raise InputError("masks must be a one-dimensional sequence of integers, in which bit j selects detector j.")
    if len(bad := np.flatnonzero((values < 1) | (values > (1 << width) - 1))):
        raise InputError(
            f"masks[{bad[0]}] is {values[bad[0]]}, but with {width} detectors a mask runs from 1 to {2**width - 1}."
        )
    return values.astype(np.uint64)


@dataclass(frozen=True)
class Subsets:
    """A sequence of distinct subsets of `width` detectors; make one with `choose_subsets`.

    Attributes
    ----------
    kind : str
        ``all`` (masks 1 to 2**width − 1), ``range`` (every subset of the counted sizes), ``sample`` (a uniform draw
        from those, without replacement) or ``explicit``.
    sizes : tuple of int
        The smallest and largest size that averages count. ``all`` evaluates the smaller ones too.
    population : int
        How many subsets the counted ones stand for.
    """

    kind: str
    width: int
    sizes: tuple[int, int]
    count: int
    population: int
    seed: int = 0
    masks: np.ndarray | None = field(default=None, compare=False, repr=False)

    def __len__(self) -> int:
        return self.count

    def take(self, start: int, stop: int) -> Masks:
        """Return the masks at positions `start` to `stop`."""
        stop = min(stop, self.count)
        if self.kind == "all":
            return range(start + 1, stop + 1)
        if self.masks is not None:
            return self.masks[start:stop]
        from gpuens.engine.unranking import masks_at

        return masks_at(start, stop, self.width, self.sizes, self.seed if self.kind == "sample" else None)


def choose_subsets(
    width: int,
    min_size: int = 1,
    max_size: int | None = None,
    sample: int | None = None,
    masks: ArrayLike | None = None,
    seed: int = 0,
) -> Subsets:
    """Choose the subsets of a sweep, refusing at once a number that could never be evaluated.

    Without `max_size`, `sample` or `masks`, the subsets below `min_size` are evaluated too, unless in a pool of over
    24 detectors that would more than double the work. A sample as large as the population is the population.
    """
    if min_size < 1 or (sample is not None and sample < 1):
        raise InputError("--min-size and --sample must be at least 1.")
    if max_size is not None and max_size < min_size:
        raise InputError(f"--max-size {max_size} is less than --min-size {min_size}.")
    sizes = (min_size, width if max_size is None else min(max_size, width))
    if masks is not None:
        if sample is not None:
            raise InputError("Give either masks or a sample size, not both.")
        if not len(given := np.unique(check_masks(masks, width))):
            raise InputError("masks is empty.")
        members = np.bitwise_count(given)
        counted = int(((members >= sizes[0]) & (members <= sizes[1])).sum())
        return Subsets("explicit", width, sizes, len(given), counted, masks=given)

    population, everything = _population(width, *sizes), 2**width - 1
    small_pool = width <= _ALWAYS_ENUMERATED_WIDTH and max_size is None and sample is None
    if sample is not None and sample < population:
        subsets = Subsets("sample", width, sizes, sample, population, seed)
    elif small_pool or not population or (sizes[1] == width and everything <= 2 * population):
        subsets = Subsets("all", width, sizes, everything, population)
    else:
        subsets = Subsets("range", width, sizes, population, population)
    if subsets.count > MOST_SUBSETS:
        fitting = [size for size in range(min_size, width) if _population(width, min_size, size) <= MOST_SUBSETS]
        limit = f", --max-size {fitting[-1]} or less" if fitting else ""
        raise InputError(
            f"{width} detectors give {subsets.count:,} subsets; the limit is 2^36 ({MOST_SUBSETS:,}). "
            f"Use --sample N (for example --sample 1000000){limit}, or at most 36 detectors. "
            "To find only the best subsets of a wide pool, use `gpuens recommend`."
        )
    return subsets


@cache
def _population(width: int, smallest: int, largest: int) -> int:
    return sum(comb(width, size) for size in range(smallest, largest + 1))
