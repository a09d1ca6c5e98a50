"""Scoring data with any model, a piece at a time."""

from collections import Counter
from collections.abc import Iterator
from os import PathLike as OsPathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuens.combining.combiner import member_shares
from gpuens.data.chunks import Chunk, ColumnError, read_chunks
from gpuens.data.matrix import Scores
from gpuens.data.names import listing
from gpuens.errors import InputError
from gpuens.models.loading import load_model
from gpuens.models.model import Model
from gpuens.models.row_notes import NO_READINGS, findings, notes_of
from gpuens.models.score_files import array_names, as_given, score_table
from gpuens.notices import log
from gpuens.predictor import Predictor


def predict(model: Any, data: Any, *, shares: bool = False, **file_options: Any) -> pd.DataFrame:
    """Return each row's ``score`` (higher is more anomalous), 0/1 ``label`` and ``note``, in input order.

    The note names what was missing, unreadable, unseen or out of range in the row, and is empty for a clean one. A
    row without any reading has neither a score nor a label. The table's id and time columns follow, if `data` has them.

    Parameters
    ----------
    model : path, or what `load_model`, `select` or `Ensemble.fit` returned
    data : path, DataFrame, array or ScoreMatrix
        Columns are matched by name, and others are ignored. A DataFrame's index is kept.
    shares : bool
        Add ``share_NAME``: each member's share in raising the row's score.
    **file_options
        ``sheet``, ``separator``, ``decimal`` and ``skip_rows``, as in `gpuens.read_table`.
    """
    first, *others = predict_chunks(model, data, shares=shares, **file_options)
    frame = pd.concat([first, *others], ignore_index=True) if others else first
    if isinstance(data, pd.DataFrame):
        frame.index = data.index
    return frame


def predict_chunks(model: Any, data: Any, *, shares: bool = False, **file_options: Any) -> Iterator[pd.DataFrame]:
    """Yield `predict`'s rows in pieces. Text and Parquet files are read in bounded memory."""
    predictor, noted = as_predictor(model), Counter[str]()
    for chunk in read_for(predictor, data, **file_options):
        verdict = predictor.judge(predictor.prepare(chunk.features))
        found = findings(predictor.preparation, chunk) | verdict.alarms
        noted.update({finding: int(rows.sum()) for finding, rows in found.items() if rows.any()})
        scores, labels = verdict.scores, (verdict.scores > predictor.threshold).astype(np.int8)
        columns: dict[str, Any] = {"score": scores, "label": labels, "note": notes_of(found, len(scores))}
        if (unjudged := found[NO_READINGS]).any():
            columns |= {"score": np.where(unjudged, np.nan, scores), "label": pd.arrays.IntegerArray(labels, unjudged)}
        columns |= {f"{name}_input" if name in columns else name: part.array for name, part in chunk.carried.items()}
        if shares:
            parts = member_shares(predictor.combine, verdict.values, predictor.typical).T
            columns |= {f"share_{name}": part for name, part in zip(predictor.names, parts, strict=True)}
        yield pd.DataFrame(columns, copy=False)
    if noted:
        log.warning(f"Some rows have a note: {listing(f'{finding} ({rows:,})' for finding, rows in noted.items())}.")


def as_predictor(model: Any) -> Predictor:
    """Return the model in a file, a selection or a fitted ensemble."""
    if isinstance(model, str | OsPathLike):
        return load_model(model)
    if not isinstance(found := getattr(model, "model", model), Predictor):
        raise InputError(f"model must be a model file, a selection or a fitted ensemble, not {model!r}.")
    return found


def read_for(model: Predictor, data: Any, **file_options: Any) -> Iterator[Chunk]:
    """Yield the columns that a model takes: features, or detectors' scores if it has no detectors."""
    preparation, sheet = model.preparation, file_options.get("sheet")
    arrays, needs_scores = array_names(data, sheet), isinstance(model, Model) and not model.members
    need = f"This model was chosen from scores, so it needs those of {listing(model.names)}, not raw data."
    if "scores" in arrays or isinstance(data, Scores):
        if not needs_scores:
            raise InputError(f"{data} holds detectors' scores, but this model runs its own detectors on features.")
        data = score_table(Path(data), sheet) if arrays else as_given(data.scores, data.names, data.negated)
    elif needs_scores and "x" in arrays:
        raise InputError(f"{data} holds features. {need}")
    elif isinstance(model, Model) and isinstance(data, np.ndarray) and (model.signs < 0).any():
        log.warning(
            "The array is taken as the detectors gave it, and negated here. Pass a ScoreMatrix if it already is."
        )
    wanted = preparation.columns, preparation.categories, preparation.layouts
    try:
        yield from read_chunks(data, *wanted, carry=model.source.carried, **file_options)
    except ColumnError as error:
        raise InputError(f"{error} {need}" if needs_scores else str(error)) from None
