"""Creating and opening the HDF5 files of a study, with errors that name the file.

No file is ever changed in place, so none needs HDF5's locks, which some network file systems lack.
"""

import errno
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from gpuens.errors import GpuensError, InputError
from gpuens.files import atomic_output

FORMAT = "gpuens study"
FORMAT_VERSION = 2

_SIGNATURE = b"\x89HDF\r\n\x1a\n"


@contextmanager
def created(path: Path) -> Iterator[h5py.File]:
    """Yield a file with a new id, which replaces `path` if the block succeeds. Write errors are raised as OSError.

    There is no chunk cache, because h5py flushes that in a finaliser, where a full disk would go unnoticed.
    """
    with atomic_output(path, overwrite=True) as temporary:
        try:
            with h5py.File(temporary, "w", libver="v110", locking=False, rdcc_nbytes=0) as file:
                token = np.bytes_(secrets.token_hex(6))
                file.attrs.update(format=np.bytes_(FORMAT), format_version=FORMAT_VERSION, id=token)
                yield file
        except (OSError, RuntimeError) as error:
            if not (found := re.search(r"errno = (\d+)", str(error))):
                raise
            temporary.write_bytes(b"")  # frees the space even if HDF5 could not close the file
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error


def id_of(file: h5py.File) -> str:
    return file.attrs["id"].decode()


@contextmanager
def opened(path: Path, token: str | None = None) -> Iterator[h5py.File]:
    """Yield a file for reading. If `token` is given, it must still be the file with that id."""
    changed = f"{path} has changed since it was loaded. Load it again."
    if path.is_dir():
        raise InputError(f"{path} is a folder, not a study.")
    try:
        if not path.is_file():
            raise FileNotFoundError
        with path.open("rb") as stream:
            if stream.read(len(_SIGNATURE)) != _SIGNATURE:
                raise InputError(f"{path} is not a gpuens study.")
            with h5py.File(stream, "r") as file:
                _check_format(path, file)
                if token and id_of(file) != token:
                    raise InputError(changed)
                yield file
    except FileNotFoundError:
        raise InputError(changed if token else f"{path} does not exist.") from None
    except GpuensError:
        raise
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        if getattr(error, "errno", None) not in (None, errno.EINVAL):  # the system failed; the file may be sound
            raise
        raise InputError(f"{path} is damaged: {error}") from error


def _check_format(path: Path, file: h5py.File) -> None:
    if not np.array_equal(file.attrs.get("format"), FORMAT.encode()):
        raise InputError(f"{path} is not a gpuens study.")
    if (version := file.attrs["format_version"]) > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, newer than this gpuens reads. Upgrade gpuens.")
