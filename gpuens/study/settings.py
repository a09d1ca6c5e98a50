"""The options that a study's results depend on. Results under different settings are never mixed."""

import hashlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path

import numpy as np

from gpuens.data.names import listing
from gpuens.files import PathLike
from gpuens.procedures.registry import Procedure

_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True, eq=False)
class Settings:
    """What was asked for, after defaults.

    Attributes
    ----------
    code : dict of str to str
        For each procedure written in Python, a hash of its source.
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
    masks: np.ndarray | None = field(default=None, repr=False)

    def differences(self, other: "Settings") -> list[str]:
        """Say, option by option, what `other` has in place of these settings."""
        found = []
        if added := [name for name in other.procedures if name not in self.procedures]:
            found.append(f"--procedures adds {listing(added, 5)}")
        if dropped := [name for name in self.procedures if name not in other.procedures]:
            found.append(f"--procedures lacks {listing(dropped, 5)}")
        for name in (option.name for option in fields(self) if option.name not in ("procedures", "code", "masks")):
            if (ours := getattr(self, name)) != (theirs := getattr(other, name)):
                found.append(f"--{name.replace('_', '-')} is {_shown(theirs)}, not {_shown(ours)}")
        if changed := [name for name, digest in self.code.items() if other.code.get(name, digest) != digest]:
            found.append(f"the code of {listing(changed, 5)} differs")
        if not np.array_equal(np.asarray(self.masks), np.asarray(other.masks)):
            found.append("--masks differs")
        return found


def _shown(value: object) -> str:
    return "on" if value is True else "off" if value is False or value is None else str(value)


def code_digests(procedures: Sequence[Procedure], plugins: Sequence[PathLike]) -> dict[str, str]:
    """Hash each Python procedure's functions, and the plugin files, which hold what those functions call."""
    files = sorted(Path(plugin).read_bytes() for plugin in plugins)
    return {
        p.name: hashlib.sha256(repr([p.normaliser, _code(p.normalise), _code(p.combine), files]).encode()).hexdigest()
        for p in procedures
        if p.is_custom
    }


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
