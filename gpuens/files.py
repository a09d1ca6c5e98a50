"""Writing output files: whole or not at all, never over an input, and never over another file unasked."""

import errno
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from gpuens import processes
from gpuens.errors import InputError
from gpuens.notices import option

PathLike = str | os.PathLike[str]

# Each group of suffixes promises one kind of content. Any other suffix promises nothing.
_SUFFIX_GROUPS = (
    (".h5", ".hdf5", ".hdf"), (".html", ".htm"), (".csv", ".txt"), (".tsv", ".txt"), (".tex", ".txt"),
    (".json", ".txt"), (".md", ".txt"), (".parquet", ".pq"), (".model", ".zip"), (".npz",), (".npy",), (".mat",),
    (".arff",), (".xlsx",), (".xls",), (".png",), (".svg",), (".pdf",), (".jpg", ".jpeg"), (".py",), (".gz",),
)  # fmt: skip
_TEMPORARY = re.compile(r"\..*\.gpuens-[0-9a-f]{8}-(?P<writer>[0-9a-f]{8}-\d+)-[0-9a-f]{8}\.tmp.*")
_ABANDONED_SECONDS = 24 * 3600
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, 524)  # the last is ENOTSUPP, which leaks from Linux's NFS


def check_output(path: PathLike, overwrite: bool, inputs: Iterable[object] = (), holds: str | None = None) -> Path:
    """Refuse an output path that cannot or may not be written. Call it before long work.

    Parameters
    ----------
    inputs : iterable
        Every file that the command reads, and its other outputs. What is not a path, such as None, is skipped.
    holds : str, optional
        The usual suffix of what will be written, such as ``".h5"``. A suffix of another format is refused.
    """
    path = Path(path)
    for other in inputs:
        if isinstance(other, str | os.PathLike) and _same_file(path, Path(other)):
            raise InputError(f"The output {path} would replace {other}, which this run uses. Choose another output.")
    if holds and _contradicts(path.suffix.lower(), holds):
        raise InputError(f"{path} would not hold what {path.suffix} promises. Name it {path.with_suffix(holds)}.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Give a file name.")
    if path.exists() and not overwrite:
        raise InputError(f"{path} already exists. Choose another name, or replace it with {option('overwrite', True)}.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not os.access(path.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: the folder {path.parent} is read-only.")
    return path


def _same_file(one: Path, other: Path) -> bool:
    try:
        return one.samefile(other)
    except OSError:  # one of them does not exist yet
        return os.path.realpath(one) == os.path.realpath(other)


def _contradicts(suffix: str, usual: str) -> bool:
    groups = [group for group in _SUFFIX_GROUPS if suffix in group]
    return bool(groups) and not any(usual in group for group in groups)


@contextmanager
def atomic_output(path: PathLike, overwrite: bool) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which becomes `path` if the block succeeds.

    A symbolic link stays a link, and a replaced file keeps its permissions.
    """
    target = check_output(path, overwrite).resolve()
    _remove_abandoned(target.parent)
    mark = f"{_mark(target)}-{processes.identity()}-{secrets.token_hex(4)}"
    temporary = target.with_name(f".{target.stem[:40]}.{mark}.tmp{Path(path).suffix}")
    try:
        if target.exists():  # first, so that private contents are never readable by others
            temporary.touch(target.stat().st_mode & 0o777 | 0o600)
        yield temporary
        sync(temporary)
        if check_output(path, overwrite).exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk, wherever the system can promise that."""
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
    finally:
        os.close(descriptor)


def remove_temporaries(path: Path) -> None:
    """Remove the unfinished versions of a file. The caller knows that nobody is writing it."""
    for file in path.parent.glob(f".*.{_mark(path)}-*.tmp*"):
        file.unlink(missing_ok=True)


def _mark(path: Path) -> str:
    return f"gpuens-{zlib.crc32(os.fsencode(path.name)):08x}"


@cache
def _remove_abandoned(folder: Path) -> None:
    """Remove the temporary files that killed runs left in a folder. Once is enough for a process."""
    for file in folder.glob(".*.gpuens-*"):
        if found := _TEMPORARY.fullmatch(file.name):
            with suppress(OSError):  # it is another user's, or its writer has just finished
                if processes.has_ended(found["writer"]) or time.time() - file.stat().st_mtime > _ABANDONED_SECONDS:
                    file.unlink()
