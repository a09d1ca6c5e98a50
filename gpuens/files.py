"""Writing output files: whole or not at all, and never over a user's file unasked."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuens.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, overwrite: bool) -> Path:
    """Refuse an output path that cannot or may not be written. Call it before long work."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Give a file name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with --overwrite.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    return path


@contextmanager
def atomic_output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds.

    A symbolic link stays a link, and a replaced file keeps its permissions.
    """
    target = check_output(path, overwrite).resolve()
    temporary = target.with_name(f".{target.stem}.{secrets.token_hex(4)}.tmp{Path(path).suffix}")
    try:
        if target.exists():  # first, so that private contents are never readable by others
            temporary.touch(target.stat().st_mode & 0o777 | 0o600)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        if check_output(path, overwrite).exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
