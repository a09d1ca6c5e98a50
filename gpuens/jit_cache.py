"""Compiled code on disk, in Numba's cache folders but in files of our own.

Numba's cache trusts its files, shares one index between processors, and overlooks edits to the helpers and constants
that are compiled into a function. Here each compiled function is one file with a checksum, named after everything
that its machine code depends on. There is no index to race for. A file that cannot be read or written costs only a
compilation.
"""

import hashlib
import inspect
import os
import pickle
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from numba.core import caching, serialize

_CHECKSUM_BYTES = 32
_VERSIONS = (sys.version, numba.__version__, llvmlite.__version__, np.__version__)


def keep_on_disk(compiled: Any) -> Any:
    """Turn the disk cache on for a Numba function, if any folder for it is writable. Return the function."""
    with suppress(RuntimeError):  # no folder is writable
        compiled._cache = _Cache(compiled)
    return compiled


def is_missing_on_disk(compiled: Any) -> bool:
    """Whether a function's machine code would be kept on disk, but none is there yet."""
    function, cache = compiled.py_func, compiled._cache
    pattern = f"{function.__module__}.{function.__name__}.*.nbc"
    return isinstance(cache, _Cache) and not any(Path(cache.cache_path).glob(pattern))


class _Cache(caching.FunctionCache):
    def __init__(self, compiled: Any) -> None:
        super().__init__(compiled.py_func)
        self._compiled = compiled

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        try:
            stored = self._file(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        return self._impl.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        if not self._impl.check_cachable(data):
            return
        payload, file = serialize.dumps(self._impl.reduce(data)), self._file(sig, data.codegen)
        temporary = file.with_suffix(f".{secrets.token_hex(4)}.tmp")
        with suppress(OSError):
            file.parent.mkdir(parents=True, exist_ok=True)
            try:
                temporary.write_bytes(hashlib.sha256(payload).digest() + payload)
                temporary.replace(file)
            finally:
                temporary.unlink(missing_ok=True)

    def _file(self, signature: Any, codegen: Any) -> Path:
        function = self._compiled.py_func
        package = function.__module__.partition(".")[0]
        processor = codegen.magic_tuple()
        checks = os.environ.get("NUMBA_BOUNDSCHECK")
        key = [_VERSIONS, processor, checks, signature, *_ingredients(self._compiled, package, set())]
        digest = hashlib.sha256(repr(key).encode()).hexdigest()[:32]
        return Path(self.cache_path, f"{function.__module__}.{function.__name__}.{digest}.nbc")


def _ingredients(value: Any, package: str, seen: set[FunctionType]) -> Iterator[object]:
    """Describe a value alike in every process. A function of `package` is described with all that it refers to."""
    if callable(value):
        yield sorted(getattr(value, "targetoptions", {}).items())
        value = inspect.unwrap(value)
    if isinstance(value, FunctionType) and value.__module__.partition(".")[0] == package:
        yield value.__module__, value.__qualname__
        if value not in seen:
            seen.add(value)
            yield from _ingredients([value.__code__, value.__defaults__, *_referred_to(value, package)], package, seen)
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        yield from _ingredients(value.co_consts, package, seen)
    elif isinstance(value, tuple | list | dict):
        yield len(value)
        for item in value.items() if isinstance(value, dict) else value:
            yield from _ingredients(item, package, seen)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    else:
        without_address = re.sub(r" at 0x\w+", "", repr(value))
        yield without_address, getattr(value, "_fields", None)


def _referred_to(function: FunctionType, package: str) -> Iterator[object]:
    """Yield the variables that a function closes over, its globals, and what it may take from modules of `package`."""
    yield from (cell.cell_contents for cell in function.__closure__ or ())
    names = sorted(_names(function.__code__))
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        if not isinstance(value, ModuleType):
            yield value
        elif value.__name__.partition(".")[0] == package:
            yield [vars(value)[name] for name in names if name in vars(value)]


def _names(code: CodeType) -> set[str]:
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)
