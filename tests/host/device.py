"""A `Device` that runs the kernels' own source on the host, with shuffled threads and sanitizers."""

import hashlib
import marshal
import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from functools import cache
from pathlib import Path

import numpy as np

from gpuens.engine.cuda import source
from gpuens.engine.cuda.device import Device, DeviceMemoryError

HERE = Path(__file__).parent
FLAGS = (
    *(
        "-std=c++17",
        "-Og",
        "-g1",
        "-shared",
        "-fPIC",
        "-ffp-contract=off",
        "-fno-strict-aliasing",
        "-fcf-protection=none",
    ),
    *("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "--param=asan-stack=0"),
)


@cache
def sanitizer_library():
    """Return the path of g++'s AddressSanitizer runtime, or None."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return None
    path = subprocess.run(["g++", "-print-file-name=libasan.so"], capture_output=True, text=True).stdout.strip()
    return path if Path(path).is_absolute() else None


class HostDevice(Device):
    description = "host build"
    processors = 1
    most_shared = 99 << 10  # as on an L4

    def __init__(self, builds):
        self.memory, self.allocated, self.launched = 1 << 28, 0, []
        self._builds, self._worker = builds, None

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if self.allocated + size > self.memory:
            raise DeviceMemoryError
        garbage = np.full(size, 0xA5, np.uint8)
        self.allocated += size
        weakref.finalize(garbage, self._free, size)
        return garbage.view(dtype).reshape(shape)

    def zeros(self, shape, dtype):
        return self.upload(np.zeros(shape, dtype))

    def upload(self, values):
        copy = self.empty(values.shape, values.dtype)
        copy[...] = values
        return copy

    def download(self, values):
        return values.copy()

    def close(self):
        if self._worker:
            self._worker.communicate()
        self._worker = None

    def _free(self, size):
        self.allocated -= size

    def _launch(self, kernel, grid, threads, shared, arguments):
        self.launched.append(kernel)
        if not self._worker:
            settings = {"LD_PRELOAD": sanitizer_library(), "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=16"}
            command = [sys.executable, "-IS", HERE / "worker.py"]
            self._worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=settings)
        packed = [(isinstance(value, np.ndarray), value.tobytes()) for value in arguments]
        library = build(self._builds, kernel.file, kernel.macros)
        try:
            marshal.dump((library, kernel.name, (*grid, threads, shared), packed), self._worker.stdin)
            self._worker.stdin.flush()
            results = marshal.load(self._worker.stdout)
        except BaseException as error:
            self._worker.kill()
            self.close()
            error.add_note(f"{kernel} died; any sanitizer report is on standard error")
            raise
        for value, data in zip(arguments, results, strict=True):
            if isinstance(value, np.ndarray):
                value[...] = np.frombuffer(data, value.dtype).reshape(value.shape)


@cache
def build(folder, file, macros):
    """Compile a kernel file, unless the same text was built before, and return the library's path."""
    text = source.text(file, macros)
    launchers = [f"LAUNCHER({name})" for name in re.findall(r"KERNEL .*void (\w+)\(", text)]
    text = "\n".join([(HERE / "cuda_on_host.h").read_text(encoding="utf-8"), text, *launchers])
    library = folder / f"{hashlib.sha256(repr((text, FLAGS)).encode()).hexdigest()[:20]}.so"
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            subprocess.run(
                ["g++", *FLAGS, "-x", "c++", "-", "-o", f"{scratch}/new.so"], input=text.encode(), check=True
            )
            os.replace(f"{scratch}/new.so", library)
    return str(library)
