"""Naming detectors: presets, PyOD detectors with parameters and grids, and users' own objects.

Nothing here imports PyOD unless parameters have to be checked.
"""

import ast
import difflib
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from gpuens.data.names import key, listing
from gpuens.data.origin import AS_PUBLISHED, OWN, ROW_WISE
from gpuens.detectors import catalogue
from gpuens.detectors.catalogue import ADDED, CATALOGUE, MOST_TRIMMED, PRESETS, VIEWS, Entry
from gpuens.errors import InputError
from gpuens.user_code import in_users_code

NEEDS_TORCH = "it needs PyTorch: pip install '.[deep]' in the gpuens folder"

_OUTSIDE_BRACKETS = r"(?![^\[({]*[\])}])"
_UNKNOWN = Entry("", price=2)
_WRAPPING = ("view", "trim")


@dataclass(frozen=True)
class Detector:
    """One column of a score matrix: a PyOD detector with its parameters, or an unfitted object.

    Attributes
    ----------
    name : str
        The column's name, such as ``knn`` or ``knn:n_neighbors=10``.
    kind : str
        Its name in the catalogue, however it was given; empty for a user's own detector.
    params : dict
        Plain values that replace PyOD's defaults, and the ``view`` and ``trim`` that any detector may have.
    model : object or None
        Anything with ``fit`` and ``decision_function``. It is copied, never fitted itself.
    train_rows : int, "all" or None
        The most rows to train on; None leaves that to the catalogue.
    as_published : bool
        Whether it runs as stock PyOD, on all training rows.
    """

    name: str
    kind: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    model: Any = None
    train_rows: int | str | None = None
    as_published: bool = False

    @property
    def entry(self) -> Entry:
        return CATALOGUE.get(self.kind, _UNKNOWN)

    @property
    def view(self) -> str | None:
        return self.params.get("view")

    @property
    def trim(self) -> float:
        return self.params.get("trim", 0)

    @property
    def model_params(self) -> dict[str, Any]:
        """The parameters that are meant for the detector itself."""
        return {name: value for name, value in self.params.items() if name not in _WRAPPING}

    @property
    def fair_to_own_rows(self) -> bool:
        """Whether it scores a training row much as it would a new one."""
        return self.freezes and self.entry.fair_to_own_rows

    @property
    def freezes(self) -> bool:
        """Whether its fit becomes plain arrays."""
        given = self.params if self.model is None else getattr(self.model, "__dict__", {})
        usual = all(given.get(name, allowed[0]) in allowed for name, allowed in self.entry.frozen_with.items())
        return self.kind in ADDED or (self.entry.frozen and usual and not self.as_published)

    @property
    def holds_rows(self) -> bool:
        """Whether a model file can hold it only with training rows."""
        return self.entry.holds_rows or not self.freezes

    @property
    def algorithm(self) -> str:
        """The form in which it runs, as a matrix records it."""
        return ROW_WISE if self.freezes else AS_PUBLISHED if self.kind else OWN

    @property
    def unavailable(self) -> str:
        """Why it cannot run in this installation; empty if it can."""
        if not (package := self.entry.needs) or find_spec(package):
            return ""
        return NEEDS_TORCH if package == "torch" else f"it needs another package: pip install {package}"

    def training_rows(self, rows: int, features: int) -> int:
        """Return how many of the training rows it is fitted on. They are shuffled, so the first are a sample."""
        if isinstance(self.train_rows, int):
            return min(rows, self.train_rows)
        if self.train_rows == "all" or self.as_published:
            return rows
        return min(rows, self.entry.sample_size(features) or rows)


def resolve_detectors(detectors: Any = "default") -> list[Detector]:
    """Expand what a user asked for into distinctly named detectors, in order.

    Parameters
    ----------
    detectors : str, object, list of them, or dict from column name to one of them
        A string lists presets and PyOD detectors, separated by commas. ``knn:n_neighbors=5/10:method=mean`` sets
        parameters, with slashes between the values of a grid, and ``-lmdd`` removes a detector named earlier. Any
        detector also takes ``view``, ``trim`` and ``train_rows``.
    """
    if isinstance(detectors, Mapping):
        return [replace(_only(name, item), name=str(name)) for name, item in detectors.items()]
    chosen: dict[str, Detector] = {}
    for item in detectors if isinstance(detectors, list | tuple) else [detectors]:
        if not isinstance(item, str):
            _add(chosen, item if isinstance(item, Detector) else _wrapped(item))
            continue
        for word in filter(None, _cut(item, ",")):
            for detector in _parsed(word.removeprefix("-"), must_run=not word.startswith("-")):
                if word.startswith("-"):
                    chosen.pop(detector.name, None)
                elif chosen.get(detector.name) != detector:
                    _add(chosen, detector)
    if not chosen:
        raise InputError("No detectors are chosen. Name some, such as 'quick' or 'all,-anogan'.")
    return list(chosen.values())


def without_rows(detectors: list[Detector]) -> list[Detector]:
    """Keep the detectors that a model file can hold without any training row."""
    if not (kept := [detector for detector in detectors if not detector.holds_rows]):
        others = (name for name, entry in CATALOGUE.items() if entry.frozen and not entry.holds_rows)
        raise InputError(f"Every one of these detectors is made of training rows. {listing(others)} are not.")
    return kept


def detector_class(kind: str) -> type:
    """Import the detector called `kind` in the catalogue."""
    module = import_module("gpuens.detectors.own" if kind in ADDED else f"pyod.models.{CATALOGUE[kind].module}")
    return next(value for name, value in vars(module).items() if key(name) == kind and inspect.isclass(value))


def _add(chosen: dict[str, Detector], detector: Detector) -> None:
    names = itertools.chain([detector.name], (f"{detector.name}-{number}" for number in itertools.count(2)))
    name = next(name for name in names if name not in chosen)
    chosen[name] = replace(detector, name=name)


def _only(name: str, item: Any) -> Detector:
    first, *others = resolve_detectors([item])
    if others:
        raise InputError(f"The name {name!r} can belong to one detector, but {item!r} gives {1 + len(others)}.")
    return first


def _wrapped(model: Any) -> Detector:
    if inspect.isclass(model):
        raise InputError(f"Give a detector object, not its class: {model.__name__}().")
    if not all(callable(getattr(model, method, None)) for method in ("fit", "decision_function")):
        raise InputError(f"{model!r} is no detector: it needs the methods fit and decision_function.")
    name = key(type(model).__name__)
    is_pyods = type(model).__module__.startswith("pyod.models.") and name in CATALOGUE
    return Detector(name, name if is_pyods else "", model=model)


def _parsed(word: str, must_run: bool) -> Iterator[Detector]:
    """Yield the detectors of one preset or grid. Only a preset may hold some that cannot run here."""
    head, *settings = _cut(word, ":")
    kind = head.lower() if head.lower() in catalogue.registered else key(head)
    if kind in PRESETS and not settings:
        yield from (detector for name in PRESETS[kind] for detector in _parsed(name, must_run=False))
        return
    if kind not in (known := [*CATALOGUE, *catalogue.registered]):
        close = difflib.get_close_matches(kind, [*known, *PRESETS], 1)
        raise InputError(
            f"Unknown detector {head!r}. {f'Did you mean {close[0]}? ' if close and close != [kind] else ''}"
            f"Presets: {', '.join(PRESETS)}. Detectors: {', '.join(sorted(known))}. "
            "Parameters and grids are written knn:n_neighbors=5/10/20."
        )
    grid = {}
    for setting in settings:
        parameter, _, values = map(str.strip, setting.partition("="))
        if not values or parameter in grid:
            raise InputError(f"In {word!r}, each parameter needs one name=value, as in knn:n_neighbors=5/10/20.")
        grid[parameter] = _cut(values, "/")
    if must_run and kind in CATALOGUE:
        _check_runs(kind, [parameter for parameter in grid if parameter not in ("train_rows", *_WRAPPING)])
    for point in itertools.product(*grid.values()):
        texts = {parameter: text for parameter, text in zip(grid, point, strict=True) if not _is_off(parameter, text)}
        name = ":".join([kind, *(f"{parameter}={text}" for parameter, text in texts.items())])
        yield _detector(name, kind, {parameter: _value(text) for parameter, text in texts.items()})


def _is_off(parameter: str, text: str) -> bool:
    """Say whether a setting is ``view=none`` or ``trim=0``, which are no part of a name."""
    return (parameter, text.lower()) == ("view", "none") or (parameter, _value(text)) == ("trim", 0)


def _detector(name: str, kind: str, params: dict[str, Any]) -> Detector:
    rows = params.pop("train_rows", None)
    if rows not in (None, "all") and not (isinstance(rows, int) and rows > 1):
        raise InputError(f"In {name!r}, train_rows must be 'all' or a whole number above 1.")
    if params.get("view", VIEWS[0]) not in VIEWS:
        raise InputError(f"In {name!r}, view must be none or one of {', '.join(VIEWS)}.")
    if not (isinstance(trim := params.get("trim", 0), int | float) and 0 <= trim <= MOST_TRIMMED):
        raise InputError(f"In {name!r}, trim must be a share from 0 to {MOST_TRIMMED}.")
    if kind in CATALOGUE:
        return Detector(name, kind, params, train_rows=rows)
    wrapping = {parameter: params.pop(parameter) for parameter in _WRAPPING if parameter in params}
    try:
        model = catalogue.registered[kind](**params)
    except Exception as error:
        raise InputError(f"The detector {name} could not be made: {in_users_code(error)}") from error
    return replace(_wrapped(model), name=name, params=wrapping, train_rows=rows)


def _check_runs(kind: str, given: list[str]) -> None:
    if reason := Detector(kind, kind).unavailable:
        raise InputError(f"{kind} cannot run: {reason}.")
    if given:
        parameters = inspect.signature(detector_class(kind)).parameters
        known = [name for name, parameter in parameters.items() if parameter.kind != parameter.VAR_KEYWORD]
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"{kind} has no parameter {unknown[0]!r}. It has {', '.join(known)}.")


def _cut(text: str, separator: str) -> list[str]:
    return [part.strip() for part in re.split(separator + _OUTSIDE_BRACKETS, text)]


def _value(text: str) -> Any:
    try:
        return ast.literal_eval(text.capitalize() if text in ("true", "false") else text)
    except (ValueError, SyntaxError):
        return text
