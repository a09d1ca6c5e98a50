"""Naming detectors: presets, PyOD detectors with parameters and grids, and users' own objects.

Nothing here imports PyOD unless parameters have to be checked.
"""

import ast
import difflib
import inspect
import itertools
import pkgutil
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gpuens.data.names import key
from gpuens.errors import InputError

_TWELVE = ("abod", "inne", "gmm", "sod", "deepsvdd", "ocsvm", "hbos", "lof", "knn", "iforest", "cblof", "autoencoder")
PRESETS = {
    "all": (*_TWELVE, "pca", "kde", "vae", "loda", "cof", "copod", "ecod", "lmdd", "anogan"),
    "paper": _TWELVE,
    "quick": ("inne", "gmm", "ocsvm", "hbos", "lof", "knn", "iforest", "cblof", "pca", "kde", "loda", "ecod"),
}
NEEDS_TORCH = "it needs PyTorch: pip install '.[deep]' in the gpuens folder"

_NOT_FOR_TABLES = re.compile(r"^(_|ts_|pyg_|audio|embedding|combination|thresholds|xgbod|devnet)|base|_new$")
_OUTSIDE_BRACKETS = r"(?![^\[({]*[\])}])"


@dataclass(frozen=True)
class Detector:
    """One column of a score matrix: a PyOD detector with its parameters, or a user's unfitted object.

    Attributes
    ----------
    name : str
        The column's name, such as ``knn`` or ``knn:n_neighbors=10``.
    kind : str
        The PyOD detector in lower case, such as ``knn``; empty for an object.
    params : dict
        Plain values that replace PyOD's defaults.
    model : object or None
        Anything with ``fit`` and ``decision_function``. It is copied, never fitted itself.
    """

    name: str
    kind: str = ""
    params: dict[str, Any] = field(default_factory=dict)
    model: Any = None

    @property
    def needs_torch(self) -> bool:
        """Whether it is one of PyOD's neural detectors."""
        return bool(self.kind) and _uses_torch(self.kind)

    @property
    def unavailable(self) -> str:
        """Why it cannot run in this installation; empty if it can."""
        return NEEDS_TORCH if self.needs_torch and find_spec("torch") is None else ""


def resolve_detectors(detectors: Any = "all") -> list[Detector]:
    """Expand what a user asked for into distinctly named detectors, in order.

    Parameters
    ----------
    detectors : str, object, list of them, or dict from column name to one of them
        A string lists presets and PyOD detectors, separated by commas. ``knn:n_neighbors=5/10:method=mean`` sets
        parameters, with slashes between the values of a grid, and ``-lmdd`` removes a detector named earlier.
    """
    if isinstance(detectors, Mapping):
        return [replace(_only(name, item), name=str(name)) for name, item in detectors.items()]
    chosen: dict[str, Detector] = {}
    for item in detectors if isinstance(detectors, list | tuple) else [detectors]:
        if not isinstance(item, str):
            _add(chosen, item if isinstance(item, Detector) else _wrapped(item))
            continue
        for word in filter(None, _cut(item, ",")):
            for detector in _parsed(word.removeprefix("-")):
                if word.startswith("-"):
                    chosen.pop(detector.name, None)
                elif chosen.get(detector.name) != detector:
                    _add(chosen, detector)
    if not chosen:
        raise InputError("No detectors are chosen. Name some, such as 'quick' or 'all,-anogan'.")
    return list(chosen.values())


def pyod_class(kind: str) -> type:
    """Import the PyOD detector called `kind`."""
    module = import_module(f"pyod.models.{pyod_modules()[kind]}")
    return next(value for name, value in vars(module).items() if key(name) == kind and inspect.isclass(value))


@cache
def pyod_modules() -> dict[str, str]:
    """Return the module of each unsupervised detector for tables that the installed PyOD has."""
    names = (module.name for module in pkgutil.iter_modules([str(_pyod_models())]))
    return {key(name): name for name in names if not _NOT_FOR_TABLES.search(name)}


def _pyod_models() -> Path:
    spec = find_spec("pyod")
    if spec is None or spec.origin is None:
        raise InputError("PyOD is not installed: pip install pyod")
    return Path(spec.origin).with_name("models")


@cache
def _uses_torch(kind: str) -> bool:
    return b"import torch" in (_pyod_models() / f"{pyod_modules()[kind]}.py").read_bytes()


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
    return Detector(key(type(model).__name__), model=model)


def _parsed(word: str) -> Iterator[Detector]:
    head, *settings = _cut(word, ":")
    kind = key(head)
    if kind in PRESETS and not settings:
        yield from (Detector(name, name) for name in PRESETS[kind])
        return
    if kind not in pyod_modules():
        close = difflib.get_close_matches(kind, [*pyod_modules(), *PRESETS], 1)
        raise InputError(
            f"Unknown detector {head!r}. {f'Did you mean {close[0]}? ' if close and close != [kind] else ''}"
            f"Presets: {', '.join(PRESETS)}. Detectors: {', '.join(pyod_modules())}. "
            "Parameters and grids are written knn:n_neighbors=5/10/20."
        )
    grid = {}
    for setting in settings:
        parameter, _, values = map(str.strip, setting.partition("="))
        if not values or parameter in grid:
            raise InputError(f"In {word!r}, each parameter needs one name=value, as in knn:n_neighbors=5/10/20.")
        grid[parameter] = _cut(values, "/")
    if grid and not Detector(kind, kind).unavailable:
        _check_parameters(kind, list(grid))
    for point in itertools.product(*grid.values()):
        name = ":".join([kind, *(f"{parameter}={value}" for parameter, value in zip(grid, point, strict=True))])
        yield Detector(name, kind, dict(zip(grid, map(_value, point), strict=True)))


def _check_parameters(kind: str, given: list[str]) -> None:
    try:
        parameters = inspect.signature(pyod_class(kind)).parameters
    except ImportError as error:
        raise InputError(f"{kind} needs a package that is not installed ({error}).") from None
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
