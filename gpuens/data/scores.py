"""Score matrices in files: our own .npz, and tables of scores from other tools."""

import json
import math
import os
from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from gpuens.data import formats, leaks
from gpuens.data.formats.arrays import Arrays, is_score_matrix, open_arrays, open_hdf5
from gpuens.data.labels import LabelOptions, LabelRule, LabelValues, read_labels
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.names import LABEL_NAMES, Names, find_column, key, listing, named_columns
from gpuens.data.origin import Form, Origin
from gpuens.errors import InputError
from gpuens.files import PathLike, atomic_output
from gpuens.notices import log, option

FORMAT_VERSION = 2

_POSITIONS = ("test_rows", "reference_rows")  # the parts of an Origin that are saved as arrays
_HIGHEST_DOUBTED_AUC = 0.4
_STANDARD_ERRORS = 2.5  # how far under 0.5 an AUC must lie before its direction is in doubt


def load_scores(
    path: Any,
    *,
    reference: Any = None,
    label: str | None = None,
    anomaly_label: LabelValues = None,
    normal_label: LabelValues = None,
    invert: Names = (),
    ignore: Names = (),
    keep: Names = (),
    sheet: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    skip_rows: int | None = None,
) -> ScoreMatrix:
    """Read a score matrix. Detectors that cannot be used are named, with the reason, in its `left_out`.

    Parameters
    ----------
    path : path, DataFrame or Table
        An .npz, .mat or HDF5 file with the arrays ``scores`` and ``labels`` (and optionally ``reference``,
        ``names`` and ``seconds``), or any table with a column per detector and a label column.
    reference : path or DataFrame, optional
        The same detectors' scores on held-back normal rows; columns are matched by name.
    invert : str or list of str
        Detectors whose lower scores are the more anomalous. They are negated.
    label, anomaly_label, normal_label, ignore, keep, sheet, separator, decimal, skip_rows
        As in `gpuens.read_table`.
    """
    is_file = not (hasattr(path, "columns") or hasattr(path, "features"))
    if is_file and not isinstance(path, str | os.PathLike):
        raise InputError(
            f"load_scores reads a path or a DataFrame, not {type(path).__name__}. "
            "For arrays, use gpuens.ScoreMatrix(scores, labels)."
        )
    source, name = (str(path), formats.stem(Path(path))) if is_file else ("scores", "scores")
    values = LabelOptions(anomaly_label, normal_label)
    shared: dict[str, Any] = {"anomaly_label": anomaly_label, "normal_label": normal_label}
    shared |= {"separator": separator, "decimal": decimal}
    parts = None
    if is_file and formats.holds_arrays(Path(path)):
        with open_arrays(Path(path), sheet) as arrays:
            parts = _from_arrays(source, arrays, label, values)
    if parts is None:
        parts = _from_table(
            path, name=name, label=label, ignore=ignore, keep=keep, sheet=sheet, skip_rows=skip_rows, **shared
        )
    else:
        parts["name"], kept = name, named_columns(source, parts["names"], keep)
        _drop(parts, named_columns(source, parts["names"], ignore))
        if not parts["from_detectors"]:
            _drop_disguises(source, parts, kept)
    rule, from_detectors = parts.pop("rule", None), parts.pop("from_detectors", False)
    if reference is not None:
        held = _reference(reference, parts["names"], rule, shared)
        parts["reference"] = np.where(np.isin(parts["names"], parts.get("negated", [])), -held, held)
    if inverted := named_columns(source, parts["names"], invert):
        signs = np.where(np.isin(parts["names"], inverted), -1.0, 1.0)
        parts |= {part: parts[part] * signs for part in ("scores", "reference") if part in parts}
        parts["negated"] = list(set(parts.get("negated", ())).symmetric_difference(inverted))
        log.info(f"{source}: negated {listing(inverted)}, so that higher is more anomalous.")
    matrix = ScoreMatrix(**parts)
    if not from_detectors:
        _doubt_directions(source, matrix)
    return matrix


def save_scores(matrix: ScoreMatrix, path: PathLike, overwrite: bool = False) -> None:
    """Write a score matrix as an .npz file, whole or not at all, with the reasons for left-out detectors."""
    if Path(path).suffix.lower() != ".npz":
        raise InputError(f"Score matrices are saved as .npz, so the name {path} should end in .npz.")
    parts: dict[str, Any] = {"scores": matrix.scores, "labels": matrix.labels, "names": np.array(matrix.names)}
    if matrix.negated:
        parts["negated"] = np.array(matrix.negated)
    if matrix.has_reference:
        parts["reference"] = matrix.reference
    if matrix.seconds is not None:
        parts["seconds"] = matrix.seconds
    if matrix.origin:
        facts = asdict(matrix.origin)
        parts |= {part: facts.pop(part) for part in _POSITIONS}
        parts["origin"] = json.dumps(facts)
    parts["forms"] = json.dumps({name: form._asdict() for name, form in matrix.forms.items()})
    parts["notes"] = json.dumps(matrix.notes)
    with atomic_output(path, overwrite) as temporary, temporary.open("wb") as file:
        np.savez(file, format_version=FORMAT_VERSION, left_out=json.dumps(matrix.left_out), **parts)


def score_files(paths: Iterable[PathLike]) -> list[Path]:
    """Expand files and folders into score files, sorted by name, each once.

    A folder gives the data files directly inside it, except hidden ones and the studies that gpuens writes.
    """
    named = [Path(path) for path in paths]
    files = [file for file in formats.data_files([*named]) if file in named or not _is_study(file)]
    if not files:
        raise InputError(f"There are no score files in {listing(named) or 'an empty list'}.")
    return files


def files_to_score(paths: Iterable[PathLike]) -> list[Path]:
    """Expand files and folders into data files. A folder's score matrices and studies are passed over."""
    named = [Path(path) for path in paths]
    files = formats.data_files([*named])
    results = [file for file in files if file not in named and (_is_study(file) or _is_matrix(file))]
    if results == files:
        raise InputError(f"There is no data in {listing(named) or 'an empty list'}, only score matrices or studies.")
    if results:
        log.info(f"Passed over score matrices and studies: {listing(results)}.")
    return [file for file in files if file not in results]


def _is_matrix(file: Path) -> bool:
    if not formats.holds_arrays(file):
        return False
    try:
        with open_arrays(file) as arrays:
            return is_score_matrix(arrays)
    except InputError:  # reading it as data will say why
        return False


def _is_study(file: Path) -> bool:
    if formats.suffix(file) not in (".h5", ".hdf5"):
        return False
    try:
        with open_hdf5(file) as store:
            return "format_version" in store.attrs and "scores" not in store
    except BlockingIOError:  # a running sweep has locked it
        return True
    except OSError:  # damaged: loading it will say so
        return False


def _from_arrays(source: str, arrays: Arrays, label: str | None, values: LabelOptions) -> dict[str, Any] | None:
    """Return ScoreMatrix's arguments, or None if the file holds a table instead."""
    load = {key(name): loader for name, loader in arrays.items()}
    if "formatversion" in load and (version := int(load["formatversion"]().item())) > FORMAT_VERSION:
        raise InputError(f"{source} has format version {version}, newer than this gpuens reads. Upgrade gpuens.")
    if "scores" not in load:
        if "x" in load and "y" in load and np.ndim(features := load["x"]()) == 2:
            raise InputError(
                f"{source} holds raw data ({features.shape[1]:,} features), not scores. Run `gpuens score` on it "
                "first. If its columns are detectors' scores, call the array 'scores'."
            )
        return None
    usual = sorted((name for name in arrays if key(name) in LABEL_NAMES), key=lambda name: key(name) != "labels")
    column = find_column(source, list(arrays), label or next(iter(usual), "labels"), "array")
    parts: dict[str, Any] = {part: load[part]() for part in ("scores", "reference", "seconds") if part in load}
    if odd := [part for part, values in parts.items() if values.dtype.kind not in "biuf"]:
        raise InputError(f"{source}: {odd[0]} must hold real numbers, not {parts[odd[0]].dtype}.")
    scores, labels = parts["scores"], arrays[column]()
    if scores.ndim != 2 or labels.size != len(scores) or labels.size not in labels.shape:
        raise InputError(
            f"{source}: scores must be rows × detectors with a label per row, "
            f"but scores has shape {scores.shape} and {column} has shape {labels.shape}."
        )
    labels = labels.ravel()
    if values.names_values or column != "labels" or set(np.unique(labels).tolist()) != {0, 1}:
        labels, _, parts["rule"] = read_labels(source, column, labels, range(1, len(labels) + 1), values)
    names = load["names"]().astype(str).ravel() if "names" in load else [f"d{j}" for j in range(scores.shape[1])]
    parts |= {"labels": labels, "names": [name.strip() for name in names]}
    # Columns that gpuens wrote, or that were timed, are detectors however good: LMDD can give 0 to just the normals.
    parts["from_detectors"] = "formatversion" in load or "seconds" in load
    if "seconds" in parts:
        parts["seconds"] = parts["seconds"].ravel()
    for part in parts.keys() & {"names", "reference", "seconds"}:
        if np.shape(parts[part])[-1:] != scores.shape[1:]:
            raise InputError(f"{source}: scores has shape {scores.shape} but {part} has {np.shape(parts[part])}.")
    if "negated" in load:
        parts["negated"] = load["negated"]().astype(str).ravel().tolist()
    if "leftout" in load:
        parts["left_out"] = json.loads(str(load["leftout"]()))
    if "formatversion" in load and version >= 2:
        parts["forms"] = {name: Form(**form) for name, form in json.loads(str(load["forms"]())).items()}
        parts["notes"] = json.loads(str(load["notes"]()))
        if "origin" in load:
            positions: dict[str, Any] = {part: load[key(part)]() for part in _POSITIONS}
            parts["origin"] = Origin(**json.loads(str(load["origin"]())), **positions)
    return parts


def _from_table(data: Any, **options: Any) -> dict[str, Any]:
    from gpuens.data.table import read_table

    table = read_table(data, scores=True, **options)
    left_out = {name: why for name, why in table.left_out.items() if name not in table.ids and name not in table.times}
    left_out |= dict.fromkeys(table.text_columns, "it holds text, not scores")
    scores = table.features.drop(columns=table.text_columns)
    parts = {"name": table.name, "scores": scores.to_numpy(), "labels": table.labels, "names": list(scores.columns)}
    return parts | {"left_out": left_out, "rule": table.rule, "layouts": table.layouts, "notes": table.notes}


def _drop(parts: dict[str, Any], detectors: Iterable[str]) -> None:
    if not (kept := ~np.isin(parts["names"], list(detectors))).all():
        parts |= {part: parts[part][..., kept] for part in ("scores", "reference", "seconds") if part in parts}
        parts["names"] = np.array(parts["names"])[kept].tolist()


def _drop_disguises(source: str, parts: dict[str, Any], kept: list[str]) -> None:
    """Leave out the columns of another tool's array that are the label in disguise."""
    columns = zip(parts["names"], np.asarray(parts["scores"], np.float64).T, strict=True)
    verdict = leaks.judge(columns, parts["labels"], len(parts["names"]))
    dropped = {name: reason for name, reason in verdict.disguises.items() if name not in kept}
    if dropped and len(dropped) == len(parts["names"]):
        raise InputError(f"{source} has no columns to use besides the labels. Use one anyway with {option('keep')}.")
    _drop(parts, dropped)
    parts["left_out"] = parts.get("left_out", {}) | dropped
    parts["notes"] = leaks.notes(dropped, [name for name in verdict.disguises if name in kept] + verdict.near_perfect)
    for name, reason in dropped.items():
        log.warning(f"{source}: left out {name!r}: {reason}. Use it anyway with {option('keep', name)}.")


def _doubt_directions(source: str, matrix: ScoreMatrix) -> None:
    """Name the detectors that are clearly worse than chance. They are never turned round unasked."""
    anomalous = matrix.labels == 1
    anomalies, normals = int(anomalous.sum()), int((~anomalous).sum())
    standard_error = math.sqrt((anomalies + normals + 1) / (12 * anomalies * normals))
    limit = min(_HIGHEST_DOUBTED_AUC, 0.5 - _STANDARD_ERRORS * standard_error)
    aucs = [leaks.auc(column[anomalous], column[~anomalous]) for column in matrix.scores.T]
    if wrong := {name: auc for name, auc in zip(matrix.names, aucs, strict=True) if auc < limit}:
        named = listing(f"{name!r} (AUC {auc:.2f})" for name, auc in wrong.items())
        log.warning(
            f"{source}: anomalies get the lower scores from {named}. "
            f"If lower means more anomalous there, say {option('invert', ','.join(wrong))}."
        )


def _reference(data: Any, names: list[str], rule: LabelRule | None, options: dict[str, Any]) -> np.ndarray:
    """Return the named columns of the rows that are not labelled as anomalies."""
    import pandas as pd

    from gpuens.data.table import Table, read_table

    like = Table("scores", pd.DataFrame(columns=names, dtype=np.float64), np.zeros(0, np.uint8), rule)
    table = read_table(data, like=like, labelled=False, scores=True, **options)
    if anomalies := table.labels.sum():
        log.warning(f"{table.name}: its {anomalies:,} anomalies are left out of the reference.")
    return table.features.to_numpy()[table.labels == 0]
