"""Fitting an ensemble's detectors in this process, reproducibly, and keeping only those that are safe to deploy."""

import ast
import contextlib
import io
import random
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gpuens.combining.score_arrays import score_matrix
from gpuens.data.matrix import ScoreMatrix
from gpuens.detectors.models import anomaly_scores, build, cache_compiled_code, seed_globals
from gpuens.detectors.specs import PRESETS, Detector, pyod_modules
from gpuens.errors import GpuensError, InputError
from gpuens.models.rowwise import pyod_kind, rowwise

BATCH_DEPENDENT = "a row's score depends on the other rows of its batch, or changes between calls"

_SET_BASED = ("lmdd", "loci", "sos")  # they score a set of rows against itself
_PROBED_ROWS = 32
_PROBED_ALONE = 3
_PILOT_ROWS = (500, 2000)
_ROWS_PER_CALL = 1 << 14  # INNE, for one, needs 1.6 kB per row


class _BatchDependent(GpuensError):
    """A fitted detector gave a row different scores."""


class Sample(NamedTuple):
    """Prepared rows. Detectors are fitted on `train`; the combiner on their scores of `reference` and `test`.

    Without `test`, the training and reference rows serve as it, in that order.
    """

    train: np.ndarray
    reference: np.ndarray
    test: np.ndarray | None = None
    labels: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Members:
    """Fitted detectors, with all that it takes to fit them again."""

    detectors: list[Detector]
    models: list[Any]
    sample: Sample
    seed: int

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the raw scores of prepared rows, as (rows, members)."""
        columns = np.empty((len(self.models), len(rows)))
        with _hushed():
            for detector, model, column in zip(self.detectors, self.models, columns, strict=True):
                try:
                    column[:] = _scores(model, rows)
                except Exception as error:
                    raise GpuensError(f"{detector.name} could not score the rows: {_reason(error)}") from error
        return columns.T

    def reproduce(self, reference: np.ndarray) -> bool:
        """Say whether the members give the reference rows these scores, which they once did."""
        found = self.scores(self.sample.reference[:_PROBED_ROWS])
        return all(map(_alike, found.T, reference.T))


def screen(detectors: Sequence[Detector], sample: Sample, seed: int) -> dict[str, str]:
    """Return the batch-dependent detectors, with that reason. Any but the paper's are tried on a few rows."""
    few = Sample(sample.train[: _PILOT_ROWS[0]], sample.reference[: 2 * _PROBED_ROWS])
    unsafe = [detector.name for detector in detectors if pyod_kind(detector) in _SET_BASED]
    for detector in detectors:
        if pyod_kind(detector) not in (*PRESETS["all"], *_SET_BASED):
            try:
                _fit_and_score(detector, few, seed)
            except _BatchDependent:
                unsafe.append(detector.name)
            except Exception:  # it may work on all rows, and if not, that run gives the reason
                continue
    return dict.fromkeys(unsafe, BATCH_DEPENDENT)


def fit_members(
    detectors: Sequence[Detector], sample: Sample, seed: int, budget: float | None = None, name: str = "ensemble"
) -> tuple[Members, ScoreMatrix]:
    """Fit detectors in order, and return those that work with their scores; the matrix says why others are missing.

    Within a `budget` of seconds, a detector is skipped if it is expected to take over half of what is left, since
    forecasts are rough and others are waiting. One is always fitted.
    """
    fitted: dict[str, tuple[Any, np.ndarray, np.ndarray]] = {}
    left_out = {
        d.name: d.unavailable or BATCH_DEPENDENT for d in detectors if d.unavailable or pyod_kind(d) in _SET_BASED
    }
    forecasts: dict[str, float] = {}
    deadline = time.monotonic() + (np.inf if budget is None else budget)

    def attempt(detector: Detector, in_time: bool) -> None:
        try:
            if in_time and 2 * (expected := _forecast(detector, sample, seed)) > deadline - time.monotonic():
                forecasts[detector.name] = expected
            else:
                fitted[detector.name] = _fit_and_score(detector, sample, seed)
        except Exception as error:
            left_out[detector.name] = _reason(error)

    usable = [detector for detector in detectors if detector.name not in left_out]
    for detector in usable:
        if time.monotonic() < deadline:
            attempt(detector, budget is not None)
    for detector in sorted(usable, key=lambda detector: forecasts.get(detector.name, np.inf)):
        if not fitted and detector.name not in left_out:
            attempt(detector, False)
    left_out |= {d.name: "the time budget is too short" for d in usable if d.name not in fitted.keys() | left_out}
    if not fitted:
        raise InputError(f"{name}: no usable detector ({'; '.join(f'{n}: {why}' for n, why in left_out.items())}).")

    _, test, reference = zip(*fitted.values(), strict=True)
    matrix = score_matrix(
        np.transpose(test), sample.labels, np.transpose(reference), fitted, name=name, left_out=left_out
    )
    kept = [detector for detector in detectors if detector.name in matrix.names]
    return Members(kept, [fitted[name][0] for name in matrix.names], sample, seed), matrix


def refit(detectors: Sequence[Detector], sample: Sample, seed: int) -> Members:
    """Fit again the detectors that `fit_members` kept."""
    models = []
    for detector in detectors:
        if detector.unavailable:
            raise InputError(f"The model holds {detector.name}, and {detector.unavailable}")
        try:
            with _isolated(detector):
                models.append(_fit(detector, sample.train, seed))
        except Exception as error:
            raise InputError(f"The model's {detector.name} cannot be fitted here: {_reason(error)}") from error
    return Members(list(detectors), models, sample, seed)


def describe(detector: Detector) -> dict[str, str]:
    """Return a detector as text, or refuse one that only code could rebuild."""
    kind, params = pyod_kind(detector), detector.params
    if kind and not detector.kind:
        params = {name: value for name, value in detector.model.get_params(deep=False).items() if name != "device"}
        params = {name: value.item() if isinstance(value, np.generic) else value for name, value in params.items()}
        if params.get("random_state", 0) is None:
            del params["random_state"]
    with contextlib.suppress(ValueError, SyntaxError):
        if kind in pyod_modules() and ast.literal_eval(repr(params)) == params:
            return {"name": detector.name, "kind": kind, "params": repr(params)}
    raise InputError(
        f"A model file holds only PyOD detectors with plain parameters, and {detector.name} is not one. "
        "Pickle the ensemble instead."
    )


def from_description(description: dict[str, str]) -> Detector:
    """Undo `describe`."""
    if description["kind"] not in pyod_modules():
        raise ValueError(f"the installed PyOD has no detector {description['kind']!r}")
    return Detector(description["name"], description["kind"], dict(ast.literal_eval(description["params"])))


def _fit(detector: Detector, train: np.ndarray, seed: int) -> Any:
    seed_globals(seed)
    model = build(rowwise(detector, train, seed), train.shape[1], seed)
    cache_compiled_code()
    seed_globals(seed)
    model.fit(train.copy())  # a detector may write to its input
    return model


def _fit_and_score(detector: Detector, sample: Sample, seed: int) -> tuple[Any, np.ndarray, np.ndarray]:
    with _isolated(detector):
        model = _fit(detector, sample.train, seed)
        reference = _scores(model, sample.reference)
        probes = [slice(_PROBED_ROWS), *(slice(row, row + 1) for row in reference.argsort()[-_PROBED_ALONE:])]
        try:
            steady = all(_alike(_scores(model, sample.reference[rows]), reference, rows) for rows in probes)
        except Exception:
            steady = False
        if not steady:
            raise _BatchDependent(BATCH_DEPENDENT)
        if sample.test is not None:
            return model, _scores(model, sample.test), reference
        # PyOD's own training scores do not count a row as its own neighbour.
        own = getattr(model, "decision_scores_", None)
        return model, np.r_[_scores(model, sample.train) if own is None else np.ravel(own), reference], reference


def _forecast(detector: Detector, sample: Sample, seed: int) -> float:
    """Extrapolate a detector's seconds from two small trials; 0 where those would cost much of the real thing."""
    (small, large), rows, seconds = _PILOT_ROWS, len(sample.train), []
    if rows < 4 * large:
        return 0.0
    for size in (small, small, large):  # the first pays for imports and compiling
        start = time.monotonic()
        with contextlib.suppress(Exception):  # parameters may need more rows
            _fit_and_score(detector, Sample(sample.train[:size], sample.reference[: size // 4]), seed)
        seconds.append(time.monotonic() - start + 1e-6)
    power = np.log(seconds[2] / seconds[1]) / np.log(large / small)
    if power < 1:  # part of the time does not grow with the rows
        return seconds[2] + max(seconds[2] - seconds[1], 0) * (rows - large) / (large - small)
    return seconds[2] * (rows / large) ** min(power, 2)


def _scores(model: Any, rows: np.ndarray) -> np.ndarray:
    starts = range(0, len(rows), _ROWS_PER_CALL)
    return np.concatenate(
        [np.zeros(0), *(anomaly_scores(model, rows[at : at + _ROWS_PER_CALL].copy()) for at in starts)]
    )


def _alike(found: np.ndarray, known: np.ndarray, rows: slice = slice(_PROBED_ROWS)) -> bool:
    """Compare scores with some `rows` of a known column, allowing for float32 rounding."""
    spread = np.subtract(*np.nanpercentile(known, [90, 10]))
    return np.allclose(found, known[rows], rtol=1e-5, atol=np.nan_to_num(1e-4 * spread), equal_nan=True)


def _reason(error: Exception) -> str:
    text = " ".join(str(error).split())[:200]
    return text if isinstance(error, GpuensError) else f"{type(error).__name__}: {text}"


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        yield


@contextlib.contextmanager
def _isolated(detector: Detector) -> Iterator[None]:
    """Run on one thread, so that a fit repeats on any number of cores, and put the global generators back."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(_hushed())
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        if detector.needs_torch or "torch" in sys.modules:
            import torch

            stack.callback(torch.set_rng_state, torch.get_rng_state())
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(threadpool_limits(1))
        yield
