"""Finding out which kernels some work will launch, so that they can be compiled side by side."""

import numpy as np
from numpy.typing import DTypeLike

from gpuens.engine.cuda.device import Array, Device
from gpuens.engine.cuda.source import Kernel


class Rehearsal(Device):
    """Has the traits of a card, but only notes the kernels. Its arrays are never written, so they take no memory."""

    def __init__(self, card: Device) -> None:
        self.processors, self.slowdown, self.memory = card.processors, card.slowdown, card.memory
        self.most_shared = card.most_shared
        self.kernels: dict[tuple, Kernel] = {}  # one for each text to compile

    def empty(self, shape: int | tuple[int, ...], dtype: DTypeLike) -> Array:
        return np.zeros(shape, dtype)

    zeros = empty

    def upload(self, values: np.ndarray) -> Array:
        return np.ascontiguousarray(values)

    def download(self, values: Array) -> np.ndarray:
        return values

    def _launch(self, kernel: Kernel, grid: tuple[int, int], threads: int, shared: int, arguments: tuple) -> None:
        self.kernels[kernel.file, kernel.macros] = kernel
