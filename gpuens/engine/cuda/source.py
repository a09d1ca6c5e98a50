"""Finds a kernel's source, inlines its headers and reads its signature."""

import re
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

OPTIONS = ("--std=c++17", "--fmad=false")

_TYPES = {
    "double": np.float64,
    "float": np.float32,
    "int": np.int32,
    "i64": np.int64,
    "u32": np.uint32,
    "u64": np.uint64,
    "uint4": np.uint32,
}


class Kernel(NamedTuple):
    """An entry point in a file of `kernels/`, with the macros it is compiled under."""

    file: str
    name: str
    macros: tuple[tuple[str, object], ...] = ()

    def given(self, **macros: object) -> "Kernel":
        return self._replace(macros=(*self.macros, *macros.items()))


class Parameter(NamedTuple):
    name: str
    dtype: type
    is_pointer: bool


def folder() -> Path:
    """Return `kernels/`: inside the installed package, or beside it in a checkout."""
    package = Path(__file__).resolve().parents[2]
    return package / "kernels" if (package / "kernels").is_dir() else package.parent / "kernels"


def text(file: str, macros: tuple[tuple[str, object], ...]) -> str:
    """Return a whole translation unit."""
    defines = [f"#define {name} {int(value) if isinstance(value, bool) else value}" for name, value in macros]
    return "\n".join([*defines, _with_headers(file), ""])


@cache
def _with_headers(file: str) -> str:
    """CuPy's cache would miss edits to headers, so they are inlined."""
    seen: set[str] = set()

    def inlined(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        parts = [f'#line 1 "{name}"']
        for number, line in enumerate((folder() / name).read_text(encoding="utf-8").splitlines(), 1):
            if header := re.fullmatch(r'#include "(.+)"', line):
                parts += [inlined(header[1]), f'#line {number + 1} "{name}"']
            else:
                parts.append("" if line == "#pragma once" else line.partition("//")[0])
        return "\n".join(parts)

    return inlined(file)


@cache
def parameters(kernel: Kernel) -> tuple[Parameter, ...]:
    """Return what a kernel takes, so that launches can be checked: CUDA itself checks nothing."""
    source = text(kernel.file, kernel.macros)
    macros = dict(re.findall(r"^#define (\w+) (.+)$", source, re.MULTILINE))
    (listed,) = re.findall(rf"KERNEL .*void {kernel.name}\(([^)]*)\)", source)
    listed = re.sub(r"\w+", lambda word: macros.get(word[0], word[0]), listed)
    found = re.findall(r"(\w+)(\*?) (\w+)\s*(?:,|$)", listed)
    return tuple(Parameter(name, _TYPES[kind], bool(star)) for kind, star, name in found)
