"""The few things the backend asks of a card, and the one checked way to launch a kernel."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpuens.engine.cost import H100
from gpuens.engine.cuda.source import Kernel, parameters

Array = Any  # on the device; it can be sliced along its first axis and reshaped

SHARED_BYTES = 48 << 10  # on every card
_MOST_BLOCKS = (2**31 - 1, 65535)
_THREADS = 128


class DeviceMemoryError(MemoryError):
    """An allocation on the device failed; smaller batches may fit."""


class Device(ABC):
    """Work is queued in order, and only `download` waits for it."""

    description: str
    processors: int
    slowdown = H100
    memory: int  # bytes that may be allocated
    most_shared: int = SHARED_BYTES  # bytes of shared memory that a block may ask for

    @property
    def slow_float64(self) -> bool:
        """Whether float64 takes many times as long as float32, as on T4, L4 and RTX cards."""
        return self.slowdown.float64 > 4 * self.slowdown.float32

    @abstractmethod
    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def zeros(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array: ...

    @abstractmethod
    def upload(self, values: np.ndarray) -> Array: ...

    @abstractmethod
    def download(self, values: Array) -> np.ndarray: ...

    @abstractmethod
    def _launch(self, kernel: Kernel, grid: tuple[int, int], threads: int, shared: int, arguments: tuple) -> None: ...

    def compile(self, kernel: Kernel) -> Any:  # noqa: B027
        """Make a kernel ready ahead of its first launch. Several threads may call this at once."""

    def launch(self, kernel: Kernel, grid: int | tuple[int, int], threads: int, shared: int, *arguments: Any) -> None:
        """Launch with `shared` bytes of dynamic shared memory. Numbers take the kernel's types; None is null."""
        x, y = (grid, 1) if isinstance(grid, int) else grid
        if not (0 < x <= _MOST_BLOCKS[0] and 0 < y <= _MOST_BLOCKS[1]) or threads % 32 or shared > self.most_shared:
            raise ValueError(f"{kernel.name}: cannot launch {x} × {y} blocks of {threads} threads and {shared} bytes")
        checked = []
        for (name, dtype, is_pointer), value in zip(parameters(kernel), arguments, strict=True):
            if not is_pointer:
                value = dtype(value)
            elif value is None:
                value = np.uint64(0)
            elif value.dtype != dtype or not value.flags.c_contiguous:
                raise TypeError(f"{kernel.name}: {name} must be contiguous {dtype.__name__}, not {value.dtype}")
            checked.append(value)
        self._launch(kernel, (x, y), threads, shared, tuple(checked))

    def for_each(self, kernel: Kernel, items: int, *arguments: Any) -> None:
        """Launch one thread per item."""
        self.launch(kernel, -(-items // _THREADS), _THREADS, 0, *arguments)

    def workspace(self, doubles: int, blocks: int, reserved: int = 0) -> tuple[int, Array | None]:
        """Return the shared bytes and the scratch array that give each block `doubles` of working memory."""
        if 8 * doubles + reserved <= SHARED_BYTES:
            return 8 * doubles, None
        return 0, self.empty(blocks * doubles, np.float64)
