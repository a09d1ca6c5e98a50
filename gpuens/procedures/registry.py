"""Procedure names, what each one means, and how users add their own."""

import difflib
import re
import runpy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np

from gpuens.errors import InputError
from gpuens.files import PathLike
from gpuens.procedures.exemplar import exemplar
from gpuens.procedures.normalisers import BUILT_IN_NORMALISERS, PAPER_NORMALISERS
from gpuens.user_code import in_users_code

ArrayFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]

NEIGHBOURS = (1, 3, 5, 10, 100)
_THRESHOLDS = (-2, -1, 0, 1, 2)
_PAPER_FAMILIES = {"max": "extreme", "mean": "sum", "median": "median", "min": "extreme"}
_PAPER_FAMILIES |= {"pow2": "sum", "pow3": "sum", "pow4": "sum"}
_FAMILIES = _PAPER_FAMILIES | {"aom": "grouped", "moa": "grouped"}


@dataclass(frozen=True)
class Procedure:
    """A way to turn the members' scores into one: a normaliser, then a combiner.

    Each `family` has one implementation per backend. In the sum family a row's terms are
    ``max(x, floor)``, or ``abs(x) ** power`` when `power` is over 1.
    """

    name: str
    family: str
    combiner: str
    normaliser: str = "zscore"
    power: int = 1
    floor: float = -np.inf
    neighbour: int = 0
    normalise: ArrayFunction | None = field(default=None, repr=False)
    combine: ArrayFunction | None = field(default=None, repr=False)

    @property
    def is_custom(self) -> bool:
        """Whether it calls a Python function, and so runs only on the CPU."""
        return bool(self.normalise or self.combine)


_normalisers: dict[str, ArrayFunction | None] = dict.fromkeys(BUILT_IN_NORMALISERS)
_combiners: dict[str, tuple[ArrayFunction, str]] = {"exemplar": (exemplar, "zscore")}
_plugin_of: dict[tuple[str, str], bytes] = {}  # the source of the plugin that registered a (kind, name)
_registrations: list[tuple[str, str]] = []  # since the latest plugin began


def _closed_form(combiners: Iterable[str], normalisers: Iterable[str]) -> list[Procedure]:
    return [
        Procedure(f"{c}:{n}", _FAMILIES[c], c, n, int(c[3]) if c.startswith("pow") else 1, normalise=_normalisers[n])
        for c in combiners
        for n in normalisers
    ]


_PAPER = (
    *_closed_form(_PAPER_FAMILIES, PAPER_NORMALISERS),
    *(Procedure(f"threshold:{t}", "sum", "threshold", floor=float(t)) for t in _THRESHOLDS),
    *(Procedure(f"knn:{k}", "knn", "knn", neighbour=k) for k in NEIGHBOURS),
    Procedure("iforest", "iforest", "iforest"),
    Procedure("gaussian", "gaussian", "gaussian"),
    Procedure("affinity", "weighted", "affinity"),
    Procedure("greedy", "weighted", "greedy", "minmax"),
    Procedure("irt", "weighted", "irt", "logit"),
)

PROCEDURES = tuple(procedure.name for procedure in _PAPER)


def register_normaliser(name: str, function: ArrayFunction) -> None:
    """Add a normaliser, usable as ``mean:NAME``, ``max:NAME`` and so on. It runs on the CPU.

    ``function(scores, reference)`` gets one detector's test and reference scores, both 1-D, and returns the
    normalised test scores.
    """
    _check_name(name, (*BUILT_IN_NORMALISERS, "logit"))
    _normalisers[name] = function
    _record("normaliser", name)


def register_combiner(name: str, function: ArrayFunction, normaliser: str = "zscore") -> None:
    """Add the procedure `name`. It runs on the CPU, one call per subset.

    ``function(scores, reference)`` gets the members' normalised test and reference scores, both (rows, members), and
    returns one score per test row; higher is more anomalous.
    """
    _check_name(name, {procedure.combiner for procedure in _PAPER} | set(_FAMILIES))
    if normaliser not in _normalisers:
        raise InputError(f"Unknown normaliser {normaliser!r}. Choose from {', '.join(_normalisers)}.")
    _combiners[name] = (function, normaliser)
    _record("combiner", name)


def _record(kind: str, name: str) -> None:
    _registrations.append((kind, name))
    _plugin_of.pop((kind, name), None)


def load_plugin(path: PathLike) -> list[str]:
    """Run a Python file that registers normalisers, combiners or detectors. Return the procedures that it adds.

    A normaliser adds one procedure for each of the paper's combiners that take one.
    """
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the plugin {path}: {error.strerror}.") from None
    _registrations.clear()
    try:
        runpy.run_path(str(path))
    except (Exception, SystemExit) as error:
        raise InputError(f"The plugin {path} failed: {in_users_code(error)}") from error
    added = []
    for kind, name in _registrations:
        _plugin_of[kind, name] = source
        added += [name] if kind == "combiner" else [f"{combiner}:{name}" for combiner in _PAPER_FAMILIES]
    return added


def plugin_sources(procedure: Procedure) -> list[bytes]:
    """Return the contents of the plugins that registered a procedure's combiner and normaliser."""
    parts = [("combiner", procedure.combiner), ("normaliser", procedure.normaliser)]
    return sorted({_plugin_of[part] for part in parts if part in _plugin_of})


def resolve(patterns: str | Iterable[str | Procedure] | None = None) -> list[Procedure]:
    """Turn names and globs, in a list or separated by commas, into procedures; by default the paper's 50.

    A glob picks among the paper's procedures, and among the others only if it matches none of those.
    """
    if patterns is None:
        return list(_PAPER)
    found: list[Procedure] = []
    for pattern in patterns.split(",") if isinstance(patterns, str) else patterns:
        if isinstance(pattern, Procedure):
            found.append(pattern)
        elif wanted := str(pattern).strip().lower():
            found += _matching(wanted, _PAPER) or _matching(wanted, _everything()) or _unknown(wanted)
    if not found:
        raise InputError("No procedure was named.")
    return found


def _everything() -> list[Procedure]:
    custom = [
        Procedure(name, "custom", name, normaliser, normalise=_normalisers[normaliser], combine=function)
        for name, (function, normaliser) in _combiners.items()
    ]
    return [*_closed_form(_FAMILIES, _normalisers), *custom]


def _matching(pattern: str, procedures: Iterable[Procedure]) -> list[Procedure]:
    return [procedure for procedure in procedures if fnmatchcase(procedure.name, pattern)]


def _unknown(pattern: str) -> list[Procedure]:
    names = {*PROCEDURES, *(procedure.name for procedure in _everything())}
    close = difflib.get_close_matches(pattern, [*names, *(f"{n.split(':')[0]}:*" for n in names if ":" in n)], n=1)
    hint = f"Did you mean {close[0]!r}?" if close else "Names look like max:minmax, threshold:-1, knn:5 or irt."
    raise InputError(f"Unknown procedure {pattern!r}. {hint}")


def _check_name(name: str, taken: Iterable[str]) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"The name {name!r} must be lower-case letters, digits and _, starting with a letter.")
    if name in taken:
        raise InputError(f"The name {name!r} is built in. Choose another.")
