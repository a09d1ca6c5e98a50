"""The ``note`` of a predicted row: what in its input the model could not take at face value."""

from collections.abc import Mapping

import numpy as np

from gpuens.data.chunks import Chunk
from gpuens.data.preparation import Preparation

NO_READINGS = "no readings"

_MOST_PER_NOTE = 8


def findings(preparation: Preparation, chunk: Chunk) -> dict[str, np.ndarray]:
    """Return which rows of a chunk each finding, such as ``missing flow``, holds for."""
    odd = preparation.oddities(chunk.features)
    kinds = {
        "missing": odd.missing & ~chunk.unreadable & ~odd.no_readings[:, None],
        "unreadable": chunk.unreadable,
        "unseen": odd.unseen,
        "out-of-range": odd.far,
    }
    found = {NO_READINGS: odd.no_readings}
    for kind, cells in kinds.items():
        found |= {f"{kind} {preparation.columns[at]}": cells[:, at] for at in np.flatnonzero(cells.any(axis=0))}
    return found


def notes_of(found: Mapping[str, np.ndarray], rows: int) -> np.ndarray:
    """Join each row's findings into its note. Rows with the same findings share the work."""
    notes, table = np.full(rows, "", object), np.column_stack(list(found.values()))
    noted, texts = np.flatnonzero(table.any(axis=1)), np.array(list(found))
    if len(noted):
        patterns, which = np.unique(np.packbits(table[noted], axis=1), axis=0, return_inverse=True)
        lists = (texts[np.flatnonzero(pattern)] for pattern in np.unpackbits(patterns, axis=1))
        notes[noted] = np.array([_joined(listed) for listed in lists], object)[which.ravel()]
    return notes


def _joined(listed: np.ndarray) -> str:
    more = len(listed) - _MOST_PER_NOTE
    return "; ".join(listed[:_MOST_PER_NOTE]) + (f"; and {more:,} more" if more > 0 else "")
