"""Naming a process in a file, so that another can tell whether it has ended."""

import os
import platform
import zlib
from pathlib import Path


def identity() -> str:
    """Return a name for this process: eight hex digits for the machine, a hyphen, and the process number."""
    return f"{_machine()}-{os.getpid()}"


def has_ended(name: str) -> bool:
    """Whether the process of an `identity` is known to be gone. Of one on another machine, nothing is known."""
    import psutil

    machine, _, number = name.partition("-")
    return machine == _machine() and number.isdecimal() and not psutil.pid_exists(int(number))


def _machine() -> str:
    namespace = Path("/proc/self/ns/pid")  # containers on one host may share its name, but not its process numbers
    numbering = namespace.stat().st_ino if namespace.exists() else 0
    return f"{zlib.crc32(f'{platform.node()} {numbering}'.encode()):08x}"
