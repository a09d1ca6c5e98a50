"""Words and numbers that findings, comparisons and the report share."""

from collections import Counter
from collections.abc import Iterable

import pandas as pd

from gpuens.analysis.bootstrap import FEWEST_SOURCES
from gpuens.data.grouping import Grouping
from gpuens.data.names import listing
from gpuens.notices import option


def estimate(*numbers: float, style: str = ".3f") -> str:
    """Format a value and the two ends of its interval, if it has one."""
    value, low, high = numbers
    return f"{value:{style}}" + ("" if pd.isna(low) else f" ({low:{style}} to {high:{style}})")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low} to {high}"


def printable(text: object) -> str:
    """Replace the characters of a user's text that a terminal would obey, or that XML forbids."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def evidence(grouping: Grouping) -> str:
    """Say what results rest on, as in "8 data sets from 6 sources, with 5 repeats each"."""
    datasets, repeats = list(grouping.sources), Counter(grouping.datasets.values()).values()
    text = datasets[0] if len(datasets) == 1 else counted(len(datasets), "data set")
    if grouping.has_variants:
        text += f" from {counted(len(grouping.source_names), 'source')}"
    if grouping.has_repeats:
        text += f", with {span(min(repeats), max(repeats))} repeats" + (" each" if len(datasets) > 1 else "")
    return text


def evidence_caveats(grouping: Grouping, stems_without_origin: Iterable[str]) -> list[str]:
    """Say so if there are too few sources for intervals, or if some matrices may be repeats that cannot be known."""
    found = []
    if len(grouping.sources) > 1 and len(grouping.source_names) < FEWEST_SOURCES:
        found.append(f"There are no intervals: those take at least {FEWEST_SOURCES} {grouping.unit}s.")
    shared = [stem for stem, uses in Counter(stems_without_origin).items() if uses > 1]
    if shared and not grouping.has_variants:
        found.append(
            f"Several matrices are called {listing(shared, 3)} but do not record their table, so each counts as a data "
            f"set. If they are repeats, give them one source with {option('sources')}."
        )
    return found
