"""The options that a study's results depend on. Results under different settings are never mixed."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from gpuens.data.names import listing
from gpuens.procedures.registry import Procedure, plugin_sources

#: Raise this with any change that can alter a count. Results of two versions never share a study.
ARITHMETIC = 2

_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True, eq=False)
class Settings:
    """What was asked for, after defaults.

    Attributes
    ----------
    code : dict of str to str
        For each procedure written in Python, a hash of its source.
    arithmetic : int
        The version of the arithmetic that gave the results.
    masks : uint64 ndarray or None
        Explicit subsets, sorted.
    """

    procedures: tuple[str, ...]
    metric: str = "auc"
    seed: int = 0
    min_size: int = 5
    max_size: int | None = None
    sample: int | None = None
    keep_auc: bool = False
    code: dict[str, str] = field(default_factory=dict)
    arithmetic: int = ARITHMETIC
    masks: np.ndarray | None = field(default=None, repr=False)

    def differences(self, other: "Settings") -> list[str]:
        """Say what keeps results under `other` from standing beside these. Further procedures do not."""
        found = []
        if self.arithmetic != other.arithmetic:
            found.append(f"its results come from version {other.arithmetic} of the arithmetic, not {self.arithmetic}")
        for name in ("metric", "seed", "min_size", "max_size", "sample", "keep_auc"):
            if (ours := getattr(self, name)) != (theirs := getattr(other, name)):
                found.append(f"--{name.replace('_', '-')} is {_shown(theirs)}, not {_shown(ours)}")
        if changed := self.changed_code(other):
            found.append(f"the code of {listing(changed, 5)} differs")
        if not np.array_equal(np.asarray(self.masks), np.asarray(other.masks)):
            found.append("--masks differs")
        return found

    def changed_code(self, other: "Settings") -> list[str]:
        """List the procedures that both have, but with different code."""
        return [name for name, digest in self.code.items() if other.code.get(name, digest) != digest]


def _shown(value: object) -> str:
    return "on" if value is True else "off" if value is False or value is None else str(value)


def code_digests(procedures: Sequence[Procedure]) -> dict[str, str]:
    """Hash each Python procedure's functions, and the plugins that registered them, which hold what they call."""
    return {procedure.name: _digest(procedure) for procedure in procedures if procedure.is_custom}


def _digest(procedure: Procedure) -> str:
    parts = [procedure.normaliser, _code(procedure.normalise), _code(procedure.combine), plugin_sources(procedure)]
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _code(function: Callable | None) -> object:
    """Return a function's source and the plain values bound to it: what is the same in every process."""
    if isinstance(function, partial):
        return _code(function.func), _plain([*function.args, *function.keywords.values()])
    if not inspect.isfunction(function):
        return type(function).__name__
    try:
        source: object = inspect.getsource(function)
    except OSError:
        source = function.__code__.co_code, function.__code__.co_names, _plain(function.__code__.co_consts)
    return source, _plain([*(function.__defaults__ or ()), *inspect.getclosurevars(function).nonlocals.values()])


def _plain(values: Sequence[object]) -> list[object]:
    return [value for value in values if isinstance(value, _PLAIN)]
