"""Scoring data with any saved model, a piece at a time."""

from collections import Counter
from collections.abc import Iterator
from os import PathLike as OsPathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from gpuens.combining.combiner import member_shares
from gpuens.data.chunks import ColumnError, read_chunks
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import listing
from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.model_file import ModelFile
from gpuens.models.model import KIND, Model
from gpuens.models.score_files import array_names, as_given, score_table
from gpuens.notices import log
from gpuens.selection.result import Selection
from gpuens.tabulate import render

if TYPE_CHECKING:
    from gpuens.supervised.model import StackModel


class _Stack:
    """A stack, seen as a `Model` whose members are the base learners."""

    def __init__(self, model: "StackModel") -> None:
        from gpuens.supervised.model import THRESHOLD

        self._stack, self.preparation, self.threshold = model.stack, model.preparation, THRESHOLD
        self.names, self.typical = tuple(model.stack.forests), np.zeros(len(model.stack.forests))

    def member_scores(self, features: pd.DataFrame) -> np.ndarray:
        return np.asarray(self._stack.base_probabilities(self.preparation.transform(features)))[:, :, 1].T

    def combine(self, values: np.ndarray) -> np.ndarray:
        return self._stack.combine(np.stack([1 - values.T, values.T], axis=2))[:, 1]


def load_model(path: PathLike) -> "Model | StackModel":
    """Read a file saved by `gpuens select`, `gpuens stack` or `Ensemble.save`, without running any code from it."""
    file = ModelFile.load(path)
    if file.kind == KIND:
        return Model.from_file(file, path)
    from gpuens.supervised.model import StackModel

    return StackModel.from_file(file, path)


def predict(model: Any, data: Any, *, shares: bool = False, sheet: str | None = None) -> pd.DataFrame:
    """Return each row's ``score`` (higher is more anomalous) and 0/1 ``label``, in input order.

    Parameters
    ----------
    model : path, or what `load_model`, `select` or `Ensemble.fit` returned
    data : path, DataFrame, array or ScoreMatrix
        Columns are matched by name, and others are ignored. A DataFrame's index is kept.
    shares : bool
        Add ``share_NAME``: each member's share in raising the row's score.
    sheet : str, optional
        The worksheet, or the HDF5 group.
    """
    frame = pd.concat(predict_chunks(model, data, shares=shares, sheet=sheet), ignore_index=True)
    return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame


def predict_chunks(model: Any, data: Any, *, shares: bool = False, sheet: str | None = None) -> Iterator[pd.DataFrame]:
    """Yield `predict`'s rows in pieces. CSV and Parquet files are read in bounded memory."""
    model = load_model(model) if isinstance(model, str | OsPathLike) else getattr(model, "model_", model)
    model = model.model if isinstance(model, Selection) else model
    if not isinstance(model, Model):
        if not hasattr(model, "stack"):
            raise InputError(f"model must be a model file, a selection or a fitted ensemble, not {model!r}.")
        model = _Stack(model)
    preparation, gaps, unknown = model.preparation, Counter[str](), Counter[str]()
    for features in _read(model, data, sheet):
        for name, known in preparation.categories.items():
            unknown[name] += int((~features[name].isin(known) | (features[name] == "")).sum())
        if not np.isnan(preparation.fill).any():  # a gap among detectors' scores is not filled
            gaps.update(dict(zip(features.columns, features.isna().to_numpy().sum(axis=0).tolist(), strict=True)))
        values = model.member_scores(features)
        scores = model.combine(values)
        columns = {"score": scores, "label": (scores > model.threshold).astype(np.int8)}
        if shares:
            parts = member_shares(model.combine, values, model.typical).T
            columns |= {f"share_{name}": part for name, part in zip(model.names, parts, strict=True)}
        yield pd.DataFrame(columns)
    for counts, problem in (
        (gaps, "The training median stood in for missing values"),
        (unknown, "Scores may be off: there are empty cells, or categories that the model does not know,"),
    ):
        if found := [f"{name!r} ({count:,})" for name, count in counts.items() if count]:
            log.warning(f"{problem} in {listing(found)}.")


def _read(model: Model | _Stack, data: Any, sheet: str | None) -> Iterator[pd.DataFrame]:
    """Yield the columns that the model takes: features, or detectors' scores if it has no detectors."""
    preparation, arrays = model.preparation, array_names(data, sheet)
    needs_scores = isinstance(model, Model) and not model.members
    need = f"This model was chosen from scores, so it needs those of {listing(model.names)}, not raw data."
    if "scores" in arrays or isinstance(data, ScoreMatrix):
        if not needs_scores:
            raise InputError(f"{data} holds detectors' scores, but this model runs its own detectors on features.")
        data = score_table(Path(data), sheet) if arrays else as_given(data.scores, data.names, data.negated)
    elif needs_scores and "x" in arrays:
        raise InputError(f"{data} holds features. {need}")
    elif isinstance(model, Model) and isinstance(data, np.ndarray) and (model.signs < 0).any():
        log.warning(
            "The array is taken as the detectors gave it, and negated here. Pass a ScoreMatrix if it already is."
        )
    try:
        chunks = read_chunks(
            data, preparation.columns, preparation.categories, preparation.layouts, strict=True, sheet=sheet
        )
        yield from (chunk.features for chunk in chunks)
    except ColumnError as error:
        raise InputError(f"{error} {need}" if needs_scores else str(error)) from None


def write_csv(chunks: Iterator[pd.DataFrame], stream: BinaryIO) -> None:
    """Write pieces of a table of numbers as one CSV file, at full precision."""
    for number, chunk in enumerate(chunks):
        if not number:
            stream.write(f"{render(chunk.head(0), 'csv')}\n".encode())
        table = pa.Table.from_pandas(chunk, preserve_index=False)
        pyarrow.csv.write_csv(table, stream, pyarrow.csv.WriteOptions(include_header=False))
