"""`detect`: from a table without labels to its odd rows."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from gpuens.combining.combiner import SUPERVISED
from gpuens.combining.procedure import one_procedure
from gpuens.data.frames import as_frame
from gpuens.data.labels import LabelOptions, LabelValues
from gpuens.data.table import read_features
from gpuens.detection import flagging, truth
from gpuens.detection.explaining import Explainer
from gpuens.detection.result import SHOWN, Detection
from gpuens.detection.scoring import Scored, score_against, score_alone, training_table
from gpuens.detectors.members import check_savable
from gpuens.detectors.runner import Runner
from gpuens.errors import InputError
from gpuens.files import PathLike, check_output
from gpuens.models.fitting import recipe_of
from gpuens.models.model import Calibration
from gpuens.models.row_notes import NO_READINGS, findings, notes_of
from gpuens.notices import log, option

DEFAULT_RATE = 0.1
MOST_EXPLAINED = 1000

_MOST_ORDINARY_ROWS = 20_000


def detect(data: Any, train: Any = None, **options: Any) -> pd.DataFrame:
    """Find the odd rows of a table, without labels.

    Parameters
    ----------
    data : path, DataFrame or array
        A label column is never a feature. A DataFrame's index is kept.
    train : path, DataFrame or array, optional
        Rows that are known to be normal.
    ensemble : str, list or Recommendation, optional
        As the detectors of `Ensemble`. By default the preset ``clean`` with `train`, and ``contaminated`` without.
    fdr : float, optional
        The false-discovery rate that the labels follow; by default 0.1.
    contamination, top : optional
        Flag this share, or this number, of the rows instead.
    output, save, report : path, optional
        Also write all rows as CSV, a model for `predict`, and an HTML page. `overwrite` lets them replace files.
    no_rows, with_rows : bool
        As in `Ensemble` and its `save`.
    seed : int
    jobs : int, optional
        CPU cores to use; by default all.
    **reading
        Options of `gpuens.read_table`, such as `ignore` and `categorical`.

    Returns
    -------
    DataFrame in input order
        ``score``, ``label``, ``note`` and the id and time columns, as from `predict`; the conformal ``p_value``; and
        ``why``, the features that make a row odd, for the flagged rows (up to 1,000) and the ten highest.
    """
    found = detection(data, train, **options)
    if found.accuracy:
        log.info(found.accuracy)
    return found.frame


def detection(
    data: Any,
    train: Any = None,
    *,
    ensemble: Any = None,
    fdr: float | None = None,
    contamination: float | None = None,
    top: int | None = None,
    output: PathLike | None = None,
    save: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    no_rows: bool = False,
    with_rows: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    anomaly_label: LabelValues = None,
    normal_label: LabelValues = None,
    **reading: Any,
) -> Detection:
    """Do the work of `detect`, and return with its rows what the command prints."""
    _check_rule(fdr, contamination, top)
    taken = [data, train]
    for path, holds in ((output, ".csv"), (save, ".model"), (report, ".html")):
        if path is not None:
            taken.append(check_output(path, overwrite, taken, holds))
    preset = "contaminated" if train is None else "clean"
    detectors, procedure = recipe_of(preset if ensemble is None else ensemble, None, no_rows)
    if procedure == SUPERVISED:
        raise InputError("The supervised head learns from labels. Use select for that.")
    one_procedure(procedure)
    if save is not None:
        check_savable(detectors, with_rows)

    data, values = as_frame(data), LabelOptions(anomaly_label, normal_label, both=False, partial=True)
    labels = truth.labels_in(data, reading.get("label"), values, reading)
    with Runner(detectors, seed=seed, jobs=jobs, cache=False) as runner:
        if train is None:
            scored = score_alone(read_features(data, **reading), runner, procedure)
        else:
            scored = score_against(data, training_table(as_frame(train), values, reading), runner, procedure, reading)
    found = _conclude(scored, fdr or DEFAULT_RATE, contamination, top)
    if labels and labels.rule and labels.rule.column not in found.model.preparation.columns:
        found = replace(found, accuracy=truth.how_well(labels, found.frame["score"].to_numpy(), found.flagged))
    if isinstance(data, pd.DataFrame):
        found.frame.index = data.index
    found.write(output, save, report, overwrite, with_rows)
    return found


def _check_rule(fdr: object, contamination: object, top: object) -> None:
    if sum(given is not None for given in (fdr, contamination, top)) > 1:
        raise InputError(f"Give only one of {option('fdr')}, {option('contamination')} and {option('top')}.")
    for name, share in (("fdr", fdr), ("contamination", contamination)):
        if share is not None and not (isinstance(share, Real) and 0 < float(share) <= 0.5):
            raise InputError(f"{option(name)} must be a share above 0 and at most 0.5, not {share!r}.")
    if top is not None and not (isinstance(top, Integral) and int(top) >= 1):
        raise InputError(f"{option('top')} must be a whole number of at least 1, not {top!r}.")


def _conclude(scored: Scored, rate: float, contamination: float | None, top: int | None) -> Detection:
    """Flag and explain the rows. One without any reading has no score, and takes no part."""
    notes, is_judged, is_alarming = _notes(scored)
    if not is_judged.any():
        raise InputError(f"{scored.name}: no row has any reading.")
    scores = scored.scores[is_judged]
    if top or contamination:
        flags = flagging.highest(scores, top or max(1, round((contamination or 0) * len(scores))))
    elif scored.held_back is None:
        flags = flagging.among_themselves(scores, rate)
    else:
        flags = flagging.against_normal_rows(scores, scored.held_back, rate)
    calibration = Calibration(np.sort(scores if scored.held_back is None else scored.held_back), flags.flagged.mean())
    model = replace(scored.model, threshold=flags.threshold, calibration=calibration)

    flagged, p_values = np.zeros(len(notes), bool), np.full(len(notes), np.nan)
    flagged[is_judged], p_values[is_judged] = flags.flagged, flagging.p_values(scores, scored.held_back)
    scores = np.where(is_judged, scored.scores, np.nan)
    scores[is_alarming] = np.maximum(scores[is_alarming], model.alarm)
    if not (top or contamination):
        flagged |= is_alarming

    features = pd.concat([chunk.features for chunk in scored.chunks])
    count = min(max(SHOWN, flagged.sum()), MOST_EXPLAINED, is_judged.sum())
    oddest, why = np.argsort(-scores, kind="stable")[:count], np.full(len(notes), "", object)
    why[oddest] = Explainer(scored.model, _ordinary(scored, features, flagged))(features.iloc[oddest])

    labels = flagged.astype(np.int8)
    columns = {"score": scores, "label": labels if is_judged.all() else pd.arrays.IntegerArray(labels, ~is_judged)}
    columns |= {"note": notes, "p_value": p_values, "why": why}
    carried = pd.concat([chunk.carried for chunk in scored.chunks])
    ids = {f"{name}_input" if name in (*columns, "row") else name: part.array for name, part in carried.items()}
    frame = pd.DataFrame(columns | ids, copy=False)
    shown = [*ids, "score", "p_value", "label", "why", *(["note"] if any(notes[oddest]) else [])]
    listed = frame.iloc[oddest][shown].set_index(features.index[oddest].rename("row"))
    return Detection(scored.name, frame, listed, flags.rule, model)


def _ordinary(scored: Scored, features: pd.DataFrame, flagged: np.ndarray) -> pd.DataFrame:
    """Return some rows that show what is usual: training rows, or else those that were not flagged."""
    if scored.training is not None:
        features, flagged = scored.training, np.zeros(len(scored.training), bool)
    rows = np.arange(len(features)) if flagged.all() else np.flatnonzero(~flagged)
    return features.iloc[np.random.default_rng(0).permutation(rows)[:_MOST_ORDINARY_ROWS]]


def _notes(scored: Scored) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's note, whether it has any reading, and whether it is an anomaly whatever its score."""
    parts = []
    for chunk, alarms in zip(scored.chunks, scored.alarms, strict=True):
        found = findings(scored.model.preparation, chunk)
        is_judged = ~found[NO_READINGS]
        is_alarming = np.any([np.zeros(len(is_judged), bool), *alarms.values()], axis=0) & is_judged
        parts.append((notes_of(found | alarms, len(is_judged)), is_judged, is_alarming))
    notes, is_judged, is_alarming = map(np.concatenate, zip(*parts, strict=True))
    return notes, is_judged, is_alarming
