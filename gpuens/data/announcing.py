"""Telling the user what the reader left out, and what will become of text, gaps and extreme cells."""

import numpy as np
import pandas as pd

from gpuens.data import leaks
from gpuens.data.extremes import FARTHEST, extreme
from gpuens.data.names import listing
from gpuens.data.preparation import MOST_CATEGORIES
from gpuens.data.roles import EMPTY, Roles
from gpuens.notices import log, option


def say_left_out(source: str, found: Roles) -> None:
    """Name the columns that the rules left out, and those that separate the classes by themselves."""
    for reason in dict.fromkeys(found.left_out.values()):
        names = [name for name, why in found.left_out.items() if why == reason]
        way_back = "" if reason == EMPTY else f" To use one anyway, say {option('keep', names[0])}."
        log.warning(f"{source}: left out {listing(map(repr, names))}: {reason}.{way_back}")
    for note in leaks.notes({}, found.near_perfect):
        log.warning(f"{source}: {note}")


def say_how_prepared(source: str, features: pd.DataFrame) -> None:
    """Name the features that hold text, and count the missing and extreme cells."""
    numbers = features.select_dtypes(np.float64)
    if text := [name for name in features.columns if name not in numbers]:
        log.info(f"{source}: text in {listing(map(repr, text))} becomes one 0/1 feature per category.")
    if crowded := [name for name in text if features[name].nunique() > MOST_CATEGORIES]:
        log.warning(f"{source}: only the {MOST_CATEGORIES} commonest values get one in {listing(map(repr, crowded))}.")
    values = numbers.to_numpy()
    sizes = np.maximum(values.max(axis=0), -values.min(axis=0))  # NaN where a column has gaps
    gaps, extremes = {}, {}
    for at in np.flatnonzero(~(sizes < FARTHEST)):
        gaps[numbers.columns[at]] = np.isnan(values[:, at]).sum()
        extremes[numbers.columns[at]] = extreme(values[:, at]).sum()
    for counts, what in (
        (gaps, "the training median stands in for missing values"),
        (extremes, "infinite or absurd values count as extreme"),
    ):
        if any(counts.values()):
            log.warning(f"{source}: {what} in {listing(f'{name!r} ({n:,})' for name, n in counts.items() if n)}.")
