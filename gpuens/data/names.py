"""Column names, matched without regard to case, spaces or punctuation."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from gpuens.errors import InputError

LABEL_NAMES = frozenset(
    {"label", "labels", "class", "target", "y", "ytrue", "truth", "groundtruth"}
    | {
        prefix + word
        for word in ("outlier", "anomaly", "fraud", "failure", "fault", "attack", "defect")
        for prefix in ("", "is")
    }
    | {"anomalous", "isanomalous", "anomalylabel", "outlierlabel", "classlabel", "truelabel"}
)

Names = str | Iterable[str]

_ID_WORDS = r"(id|uuid|guid|serial)"
_THINGS = r"(row|record|sample|case|serial|user|customer|patient|machine|device|account|order|session|transaction)"
_ID_NAME = re.compile(
    rf"(?i:(^|[^a-z]){_ID_WORDS}$|^id[^a-z]|^{_THINGS}[ _.-]?(id|no|nr|number)$|^(index|idx|rownames?)$)|[a-z](Id|ID)$"
)
_SAVED_INDEX = re.compile(r"unnamed0\d*|level0|indexlevel\d+")


def key(name: object) -> str:
    """Reduce a name to its letters and digits, in lower case."""
    return "".join(filter(str.isalnum, str(name).casefold()))


def is_id(name: str) -> bool:
    """Say whether a name is one that ids have, such as ``id``, ``patient_id`` or ``orderId``."""
    return bool(_ID_NAME.search(name))


def is_saved_index(name: str) -> bool:
    """Say whether a name is one that a DataFrame's index gets when it is saved and read back."""
    return bool(_SAVED_INDEX.fullmatch(key(name)))


def name_order(names: Sequence[str]) -> np.ndarray:
    """Return the positions of some names, sorted with their numbers as numbers: d2 comes before d10."""

    def parts(at: int) -> tuple[list[str | int], str]:
        pieces = re.split(r"([0-9]{1,18})", names[at])
        return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)], names[at]

    return np.array(sorted(range(len(names)), key=parts), np.int64)


def default_names(width: int) -> list[str]:
    """Name the columns of a table that has no header."""
    return [f"x{column}" for column in range(1, width + 1)]


def listing(names: Iterable[object], most: int = 12) -> str:
    """Join names for a message, cutting a long list short."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def match_columns(source: object, columns: Sequence[str], wanted: Sequence[str], kind: str = "column") -> list[str]:
    """Return the column that each wanted name means: the one spelled the same, or else the only one like it."""
    exact = set(columns)
    if exact.issuperset(wanted):
        return list(wanted)
    alike: dict[str, list[str]] = {}
    for column in exact.difference(wanted):
        alike.setdefault(key(column), []).append(column)
    found = [[name] if name in exact else alike.get(key(name), []) for name in wanted]
    if missing := [repr(name) for name, matches in zip(wanted, found, strict=True) if len(matches) != 1]:
        raise InputError(f"{source} has no {kind} {listing(missing)}. It has {listing(columns)}.")
    return [matches[0] for matches in found]


def find_column(source: object, columns: Sequence[str], name: str, kind: str = "column") -> str:
    """Return the one column that `name` means."""
    return match_columns(source, columns, [name], kind)[0]


def named_columns(source: object, columns: Sequence[str], names: Names) -> list[str]:
    """Return the columns that an option names. One string may list several, separated by commas."""
    given = [names] if isinstance(names, str) else map(str, names)
    split = [part.strip() for name in given for part in ([name] if name in columns else name.split(","))]
    return match_columns(source, columns, list(dict.fromkeys(filter(None, split))))
