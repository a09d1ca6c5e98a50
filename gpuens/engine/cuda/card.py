"""A real card, through CuPy. This is the only module that imports it."""

import os
import re
import shutil
import subprocess
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuens.engine.cost import Slowdown
from gpuens.engine.cuda import source
from gpuens.engine.cuda.device import SHARED_BYTES, Array, Device, DeviceMemoryError
from gpuens.errors import BackendError

DEFAULT_GB = 4.0
_OLDEST_ARCHITECTURE = 75
_H100_MULTIPLY_ADDS = {"float": 33e12, "double": 16.5e12}  # per second, by the data sheet
_TIMED_THREADS, _TIMED_MULTIPLY_ADDS = 2048, 16_384  # per processor, and per thread
_SHARE_OF_FREE_MEMORY = 0.8

_measured: dict[int, Slowdown] = {}


def open_card(gigabytes: float | None = None) -> Device:
    """Return CuPy's current card, or raise a `BackendError` that says why there is none and what would help."""
    cupy = _import_cupy()
    try:
        return Card(cupy, DEFAULT_GB if gigabytes is None else gigabytes)
    except BackendError:
        raise
    except Exception as error:  # CuPy loads some of its libraries only now
        raise BackendError(_advice(f"CuPy cannot use it ({_cause(error)})")) from error


def _import_cupy() -> Any:
    try:
        if find_spec("cupy") and not _can_keep_kernels():
            _keep_kernels_in_memory()
        with warnings.catch_warnings(action="ignore"):
            import cupy
    except Exception as error:  # a broken installation can raise anything
        raise BackendError(_advice(f"CuPy cannot be imported ({_cause(error)})")) from None
    try:
        cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        raise BackendError(_advice(f"CuPy cannot use it ({_cause(error)})")) from None
    return cupy


def _cause(error: Exception) -> str:
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line}"


def _can_keep_kernels() -> bool:
    folder = Path(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


def _keep_kernels_in_memory() -> None:
    """CuPy then uses no folder, but its import still fails unless the folder exists."""
    os.environ.update(CUPY_CACHE_IN_MEMORY="1", CUPY_CACHE_DIR=os.sep)


def list_cards() -> dict[str, str]:
    """Describe the CUDA versions and every visible card; nothing if CuPy is missing or sees none."""
    try:
        return _cards(_import_cupy().cuda)
    except Exception:  # the engine's announcement says why
        return {}


def _cards(cuda: Any) -> dict[str, str]:
    versions = {"CUDA driver": cuda.runtime.driverGetVersion(), "CUDA runtime": cuda.runtime.runtimeGetVersion()}
    listed = {name: f"{version // 1000}.{version % 1000 // 10}" for name, version in versions.items()}
    for card in range(cuda.runtime.getDeviceCount()):
        facts = cuda.runtime.getDeviceProperties(card)
        listed[f"device {card}"] = f"{_describe(facts)}, {facts['totalGlobalMem'] / 2**30:.0f} GiB"
    return listed


def _describe(facts: dict[str, Any]) -> str:
    return f"{facts['name'].decode()}, sm_{facts['major']}{facts['minor']}"


@cache
def _driver_version() -> int | None:
    """Return the newest major CUDA version that the driver runs, if there is a driver and a visible card."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (program := shutil.which("nvidia-smi")):
        return None
    try:
        report = subprocess.run([program], capture_output=True, text=True, timeout=20, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return None
    found = re.search(r"CUDA (?:UMD )?Version: *(\d+)", report)
    return int(found[1]) if found else None


def _advice(trouble: str) -> str:
    if not (version := _driver_version()):
        return "No CUDA device was found."
    extra = "cuda13" if version >= 13 else "cuda12"
    return f'A CUDA device is present, but {trouble}. In the gpuens folder, run: pip install ".[{extra}]"'


@cache
def _module(cupy: Any, card: int, file: str, macros: tuple) -> Any:
    return cupy.RawModule(code=source.text(file, macros), options=source.OPTIONS)


@cache
def _function(cupy: Any, card: int, kernel: source.Kernel) -> Any:
    module = _module(cupy, card, kernel.file, kernel.macros)
    try:
        return module.get_function(kernel.name)
    except OSError:  # the disk that holds CuPy's cache is full
        _keep_kernels_in_memory()
        return module.get_function(kernel.name)


class Card(Device):
    def __init__(self, cupy: Any, gigabytes: float) -> None:
        self._cupy = cupy
        with self._errors():
            self._card = cupy.cuda.Device()
            facts = cupy.cuda.runtime.getDeviceProperties(self._card.id)
            free = self._card.mem_info[0]
        self.description = _describe(facts)
        if 10 * facts["major"] + facts["minor"] < _OLDEST_ARCHITECTURE:
            raise BackendError(f"The CUDA device ({self.description}) is older than sm_{_OLDEST_ARCHITECTURE}.")
        self.processors, self.most_shared = facts["multiProcessorCount"], facts["sharedMemPerBlockOptin"]
        self.memory = max(1, int(min(gigabytes * 1e9, _SHARE_OF_FREE_MEMORY * free)))
        self._pool = cupy.cuda.MemoryPool()
        with self._errors():
            self._pool.set_limit(self.memory)
        try:  # a missing NVRTC shows only at the first compilation
            self.compile(source.Kernel("prepare.cu", "count_up"))
        except Exception as error:
            raise BackendError(_advice(f"kernels do not compile ({_cause(error)})")) from error
        if self._card.id not in _measured:
            ratios = (rate / self._multiply_adds(kind) for kind, rate in _H100_MULTIPLY_ADDS.items())
            _measured[self._card.id] = Slowdown(*ratios)
        self.slowdown = _measured[self._card.id]

    def _multiply_adds(self, kind: str) -> float:
        """Measure how many of them the card does in a second. It takes some milliseconds."""
        kernel, threads = source.Kernel("prepare.cu", f"multiply_{kind}"), _TIMED_THREADS * self.processors
        with self._errors():
            events = [self._cupy.cuda.Event() for _ in range(3)]
            for event in events:
                self.for_each(kernel, threads, _TIMED_MULTIPLY_ADDS, None)
                event.record()
            events[-1].synchronize()
            milliseconds = min(self._cupy.cuda.get_elapsed_time(*pair) for pair in pairwise(events))
        return 1e3 * threads * _TIMED_MULTIPLY_ADDS / milliseconds

    def compile(self, kernel: source.Kernel) -> Any:
        """Return a kernel's function. CuPy keeps compiled code on disk."""
        with self._card:  # each thread has a current card of its own
            return _function(self._cupy, self._card.id, kernel)

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        with self._errors(), self._cupy.cuda.using_allocator(self._pool.malloc):
            return self._cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        with self._errors(), self._cupy.cuda.using_allocator(self._pool.malloc):
            return self._cupy.zeros(shape, dtype)

    def upload(self, values: np.ndarray) -> Array:
        with self._errors(), self._cupy.cuda.using_allocator(self._pool.malloc):
            return self._cupy.asarray(values, order="C")

    def download(self, values: Array) -> np.ndarray:
        with self._errors():
            return values.get()

    def _launch(
        self, kernel: source.Kernel, grid: tuple[int, int], threads: int, shared: int, arguments: tuple
    ) -> None:
        with self._errors():
            function = _function(self._cupy, self._card.id, kernel)
            if shared > SHARED_BYTES:
                function.max_dynamic_shared_size_bytes = self.most_shared
            function(grid, (threads,), arguments, shared_mem=shared)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        cuda = self._cupy.cuda
        try:
            yield
        except cuda.memory.OutOfMemoryError as error:
            raise DeviceMemoryError(str(error)) from error
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError, cuda.compiler.CompileException) as error:
            if getattr(error, "status", None) == 2:  # out of memory, in both of CUDA's interfaces
                raise DeviceMemoryError(str(error)) from error
            raise BackendError(f"The CUDA device failed: {error}") from error
