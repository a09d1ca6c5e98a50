"""Which score matrices are repeats of one data set, and which data sets are variants of one source.

Repeats and variants are not independent evidence. So repeats are averaged first, then the data sets of a source, and
sources are what counts equally and what is resampled, tested or left out.
"""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pandas as pd

from gpuens.data import formats
from gpuens.data.frames import whole_frame
from gpuens.data.names import key, listing
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.notices import log

Sources = Mapping[str, str] | PathLike | None
Values = TypeVar("Values", pd.Series, pd.DataFrame)


class Provenance(Protocol):
    """The part of a matrix's origin that decides its group."""

    @property
    def source(self) -> str: ...
    @property
    def table_digest(self) -> str: ...
    @property
    def protocol(self) -> str: ...


class Member(NamedTuple):
    """A score matrix to be grouped. Its `name` is unique; its `stem`, the matrix's own name, need not be."""

    name: str
    stem: str
    origin: Provenance | None


@dataclass(frozen=True)
class Grouping:
    """Matrices, grouped into data sets and those into sources. Get one from `group`.

    The methods take values whose first index level, ``dataset``, names matrices or data sets. They skip NaN.

    Attributes
    ----------
    datasets : dict
        The data set of each matrix. A matrix without repeats gives its data set its name.
    sources : dict
        The source of each data set.
    """

    datasets: dict[str, str]
    sources: dict[str, str]

    @property
    def source_names(self) -> list[str]:
        return list(dict.fromkeys(self.sources.values()))

    @property
    def has_repeats(self) -> bool:
        return len(self.datasets) > len(self.sources)

    @property
    def has_variants(self) -> bool:
        return len(self.sources) > len(self.source_names)

    @property
    def unit(self) -> str:
        """What to call the things that are resampled."""
        return "source" if self.has_variants else "data set"

    def weights(self, sizes: Iterable[float] | None = None) -> np.ndarray:
        """Return each matrix's weight in an overall mean.

        Each source weighs 1 in all. Given each matrix's `sizes`, a data set weighs its repeats' mean size instead.
        """
        datasets = pd.Series(self.datasets)
        repeats = datasets.map(datasets.value_counts())
        if sizes is not None:
            return (pd.Series(list(sizes), datasets.index, float).groupby(datasets).transform("mean") / repeats).values
        variants = Counter(self.sources.values())
        return (1 / (repeats * datasets.map(self.sources).map(variants))).values

    def by_dataset(self, values: Values) -> Values:
        """Average the repeats of each data set."""
        return _grouped(values, self.datasets).mean() if self.has_repeats else values

    def by_source(self, values: Values) -> Values:
        """Average the repeats of each data set, then the data sets of each source."""
        means = _grouped(self.by_dataset(values), self.sources).mean()
        return means.rename_axis(index={"dataset": "source"})

    def spread(self, values: pd.Series) -> pd.DataFrame:
        """Return the mean of each data set's repeats, their sample standard deviation, range and number."""
        repeats = _grouped(values, self.datasets)
        columns = {"std": repeats.std(), "min": repeats.min(), "max": repeats.max(), "repeats": repeats.count()}
        return pd.DataFrame({values.name: repeats.mean()} | columns)


def group(members: Sequence[Member], sources: Sources = None) -> Grouping:
    """Group matrices. Those made from one table under one protocol are repeats; one without an origin stands alone.

    Parameters
    ----------
    members : sequence of Member
    sources : path or mapping, optional
        A table with the columns ``dataset`` and ``source``, or the same as a mapping. Without an entry, a table is its
        own source.
    """
    repeats: dict[object, list[Member]] = {}
    for member in members:
        split = (member.origin.table_digest, member.origin.protocol) if member.origin else member.name
        repeats.setdefault(split, []).append(member)
    named: dict[str, list[Member]] = {}
    taken = {member.name for member in members}
    for together in repeats.values():
        own = {member.name for member in together}
        free = (name for name in _spellings(together) if name not in named and (name in own or name not in taken))
        named[next(free)] = together

    listed = {} if sources is None else _listed_sources(named, sources)
    tables = {name: first.origin.table_digest if first.origin else name for name, (first, *_) in named.items()}
    source_of_table = {tables[name]: source for name, source in listed.items()}
    found = {name: listed.get(name) or source_of_table.setdefault(tables[name], name) for name in named}
    datasets = {member.name: name for name, together in named.items() for member in together}
    return Grouping({member.name: datasets[member.name] for member in members}, found)


def _spellings(repeats: list[Member]) -> Iterable[str]:
    """Return the names that a data set could have, the best first."""
    first = repeats[0]
    if len(repeats) == 1 or first.origin is None:
        return [first.name]
    table = first.origin.source
    return chain([table, f"{table} ({first.origin.protocol})"], (f"{table} ({number})" for number in count(2)))


def _listed_sources(datasets: dict[str, list[Member]], sources: Mapping[str, str] | PathLike) -> dict[str, str]:
    """Return the source of each data set that is listed: under its own name, a matrix's, or its table's."""
    if not isinstance(sources, Mapping | str | os.PathLike):
        raise InputError(f"sources must be a file or a dict from data set to source, not {type(sources).__name__}.")
    where = "sources" if isinstance(sources, Mapping) else str(sources)
    exact: dict[str, set[str]] = {}
    loose: dict[str, set[str]] = {}
    for dataset, source in sources.items() if isinstance(sources, Mapping) else _read_sources(Path(sources)):
        exact.setdefault(str(dataset), set()).add(str(source))
        loose.setdefault(_loosely(str(dataset)), set()).add(str(source))

    found = {}
    for name, repeats in datasets.items():
        aliases = [name]
        for member in repeats:
            aliases += [member.name, member.stem, member.origin.source if member.origin else member.stem]
        matches = [exact.get(alias) for alias in aliases] + [loose.get(_loosely(alias)) for alias in aliases]
        match = next(filter(None, matches), set())
        if len(match) > 1:
            raise InputError(f"{where} gives the data set {name!r} more than one source: {listing(sorted(match))}.")
        if match:
            found[name] = min(match)
    if not found:
        raise InputError(f"{where} names none of the data sets, which are {listing(datasets)}.")
    if absent := [name for name in datasets if name not in found]:
        log.warning(f"Not in {where}, so each is its own source: {listing(absent)}.")
    return found


def _loosely(name: str) -> str:
    """Drop what people add or change when they list files: the format's ending, and the case."""
    return name.casefold().removesuffix(formats.suffix(Path(name)))


def _read_sources(path: Path) -> list[tuple[str, str]]:
    """Return the pairs of data set and source in a table. A row with either cell empty says nothing."""
    frame = whole_frame(path, formats.FileOptions(verbatim=lambda column: True))
    headings = [key(heading) for heading in frame.columns]
    if "dataset" not in headings or "source" not in headings:
        raise InputError(f"{path} needs the columns 'dataset' and 'source'. It has {listing(frame.columns)}.")
    cells = frame.iloc[:, [headings.index("dataset"), headings.index("source")]].dropna()
    pairs = [(_text(dataset), _text(source)) for dataset, source in cells.to_numpy()]
    return [pair for pair in pairs if all(pair)]


def _text(cell: object) -> str:
    """Return a cell as it was typed: a workbook holds the name 7 as the number 7.0."""
    return f"{cell:.15g}" if isinstance(cell, float) else str(cell).strip()


def _grouped(values: Values, new_names: dict[str, str]) -> "pd.api.typing.DataFrameGroupBy":
    renamed = values.rename(index=new_names, level=0)
    return renamed.groupby(level=list(renamed.index.names), sort=False)
