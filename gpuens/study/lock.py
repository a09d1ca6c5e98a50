"""One writer per study, on any file system.

The system's locks are missing on some network file systems, and on others hold only within one machine. So the writer
creates a marker file that names it, and counts up in that file while it lives. A marker is taken over at once if its
process is known to be gone, and otherwise when its count has stood still for a minute.
"""

import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import BinaryIO

from gpuens import processes
from gpuens.errors import GpuensError
from gpuens.notices import log

BEAT_SECONDS = 1.0
SILENCE_SECONDS = 60.0


@contextmanager
def locked(path: Path) -> Iterator[Callable[[], None]]:
    """Hold the right to write a study. Yield a function that raises an error if another process has taken it over."""
    marker = path.resolve().with_name(f".{path.resolve().name}.writer")
    signature = f"{processes.identity()} {secrets.token_hex(4)} ".encode()
    released = threading.Event()

    def is_ours() -> bool:
        return (_contents(marker) or b"").startswith(signature)

    def check() -> None:
        if not is_ours():
            raise GpuensError(f"Another process has taken over {path}, so this one stops without writing to it.")

    def beat(file: BinaryIO) -> None:
        for number in count():
            if released.wait(BEAT_SECONDS):
                return
            with suppress(OSError):  # trouble with the disk shows when results are written
                file.seek(len(signature))
                file.write(str(number).encode())
                os.fsync(file.fileno())

    file = _claim(marker, signature, path)
    heart = threading.Thread(target=beat, args=[file], daemon=True)
    try:
        heart.start()
        yield check
    finally:
        released.set()
        heart.join()
        file.close()
        if is_ours():
            marker.unlink()


def _claim(marker: Path, signature: bytes, path: Path) -> BinaryIO:
    while True:
        try:
            file = marker.open("xb", buffering=0)
        except FileExistsError:
            _remove_if_abandoned(marker, path)
            continue
        try:
            file.write(signature)
        except OSError as error:
            file.close()
            marker.unlink()
            raise GpuensError(f"Cannot write {path}: {error.strerror}.") from error
        return file


def _remove_if_abandoned(marker: Path, path: Path) -> None:
    """Return once the marker is gone. Raise an error if its writer shows a sign of life."""
    if (first := _contents(marker)) is None:
        return
    writer = first.decode(errors="replace").partition(" ")[0]
    began, announced = time.monotonic(), False
    while not processes.has_ended(writer) and (waited := time.monotonic() - began) < SILENCE_SECONDS:
        if waited > 3 * BEAT_SECONDS and not announced:
            log.warning(f"Waiting up to {SILENCE_SECONDS:.0f} s to be sure that the last writer of {path} has ended.")
            announced = True
        time.sleep(BEAT_SECONDS / 10)
        if (latest := _contents(marker)) is None:
            return
        if latest != first:
            raise GpuensError(f"Another process is writing {path}. Give each job its own output; see --shard.")
    if _contents(marker) == first:
        marker.unlink(missing_ok=True)


def _contents(marker: Path) -> bytes | None:
    try:
        return marker.read_bytes()
    except FileNotFoundError:
        return None
