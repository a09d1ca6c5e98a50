"""Formats that hold named arrays: NumPy, MATLAB and HDF5. Nothing is ever unpickled."""

import errno
import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuens.data.formats import FileOptions, check_size, reading, suffix
from gpuens.data.names import LABEL_NAMES, default_names, find_column, key
from gpuens.errors import InputError
from gpuens.notices import option

if TYPE_CHECKING:
    import pandas as pd

Arrays = dict[str, Callable[[], np.ndarray]]

_FEATURES = ("x", "data", "features")
_COLUMN_NAMES = ("featurenames", "columns", "names")
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, 524)  # the last is the kernel's ENOTSUPP, which Lustre gives


@contextmanager
def open_arrays(path: Path, group: str | None = None) -> Iterator[Arrays]:
    """Yield a function for each array in the file, which loads it. The size limit counts all the arrays."""
    with reading(path):
        if suffix(path) == ".npy":
            mapped = np.load(path, mmap_mode="r", allow_pickle=False)
            check_size(path, _cells(mapped.shape, mapped.dtype))
            yield {"X": lambda: np.array(mapped)}
        elif suffix(path) == ".npz":
            with zipfile.ZipFile(path) as archive:
                members = [name for name in archive.namelist() if name.endswith(".npy")]
                check_size(path, sum(_cells(*_npz_header(archive, name)) for name in members))
                yield {name.removesuffix(".npy"): partial(_npz, path, archive, name) for name in members}
        else:
            import h5py

            if suffix(path) == ".mat" and not h5py.is_hdf5(path):
                yield _matlab(path)
            else:
                with open_hdf5(path) as file:
                    yield _hdf5(path, file, group)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open an HDF5 file for reading; on a file system without locks, as a stream, which takes none."""
    import h5py

    with ExitStack() as stack:
        try:
            file = h5py.File(path, "r")
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            file = h5py.File(stack.enter_context(path.open("rb")), "r")
        yield stack.enter_context(file)


def is_score_matrix(arrays: Arrays) -> bool:
    """Say whether a file holds a matrix called ``scores``, and no features."""
    load = {key(name): loader for name, loader in arrays.items()}
    if "scores" not in load or load.keys() & _FEATURES:
        return False
    shape = load["scores"]().shape
    return len(shape) == 2 and (min(shape) > 1 or "formatversion" in load)  # MATLAB's vectors have two axes


def frames(path: Path, options: FileOptions) -> "Iterator[pd.DataFrame]":
    """Yield one table: the feature matrix, if there is one, and each vector of as many rows as a column."""
    import pandas as pd

    with open_arrays(path, options.sheet) as arrays:
        if is_score_matrix(arrays):
            raise InputError(f"{path} is a score matrix, not data. Give it to `gpuens sweep` or `gpuens select`.")
        naming = next((name for name in arrays if key(name) in _COLUMN_NAMES), None)
        names = list(_native(arrays.pop(naming)()).ravel()) if naming else []
        matrix = next((name for wanted in _FEATURES for name in arrays if key(name) == wanted), None)
        if matrix is None:
            frame = _from_parts(path, {name: load() for name, load in arrays.items()}, names)
        else:
            frame = _from_matrix(path, arrays, matrix, names)
    yield frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _from_matrix(path: Path, arrays: Arrays, matrix: str, names: list[str]) -> "pd.DataFrame":
    frame = _frame(path, matrix, arrays[matrix](), names)
    for name in arrays:
        if name != matrix and (key(name) in LABEL_NAMES or len(arrays) == 2):
            labels = _native(arrays[name]())
            if labels.size != len(frame) or len(frame) not in labels.shape:
                raise InputError(f"{path}: {matrix} has {len(frame):,} rows but {name} has shape {labels.shape}.")
            frame.insert(frame.shape[1], name, labels.ravel(), allow_duplicates=True)
    return frame


def _from_parts(path: Path, parts: dict[str, np.ndarray], names: list[str]) -> "pd.DataFrame":
    import pandas as pd

    if "block0_items" in parts:  # DataFrame.to_hdf
        blocks = [name.removesuffix("items") for name in parts if name.endswith("_items")]
        frames = [pd.DataFrame(parts[f"{b}values"], columns=_native(parts[f"{b}items"])) for b in blocks]
        return pd.concat(frames, axis=1)[_native(parts["axis0"])]
    tables = {name: part for name, part in parts.items() if part.size > 1}
    vectors = {name: part.ravel() for name, part in tables.items() if part.size in part.shape and not part.dtype.names}
    matrices = {name: part for name, part in tables.items() if name not in vectors}
    if len(matrices) > 1 or len({len(part) for part in (matrices | vectors).values()}) != 1:
        found = ", ".join(f"{name} {part.shape}" for name, part in parts.items()) or "no arrays"
        raise InputError(f"{path} should hold features X and labels y, or one vector per column. It holds {found}.")
    columns = pd.DataFrame({name: _native(vector) for name, vector in vectors.items()})
    return pd.concat([*(_frame(path, name, part, names) for name, part in matrices.items()), columns], axis=1)


def _frame(path: Path, name: str, values: np.ndarray, names: list[str]) -> "pd.DataFrame":
    import pandas as pd

    if values.dtype.names:
        return pd.DataFrame({field: _native(values[field]).ravel() for field in values.dtype.names})
    if values.ndim not in (1, 2):
        raise InputError(f"{path}: {name} must be rows × features, but its shape is {values.shape}.")
    values = _native(values[:, None] if values.ndim == 1 else values)
    return pd.DataFrame(
        values, columns=names if len(names) == values.shape[1] else default_names(values.shape[1]), copy=False
    )


def _native(values: np.ndarray) -> np.ndarray:
    """Decode byte strings, and put numbers in this machine's byte order."""
    if values.dtype.kind == "S":
        return np.char.decode(values, "utf-8")
    return values.astype(values.dtype.newbyteorder("="), copy=False)


def _cells(shape: tuple[int, ...], dtype: np.dtype) -> int:
    """Count an array's values: one for each field of a record, and for each 8 bytes of a long string."""
    return math.prod(shape) * max(1, len(dtype.names or ()), dtype.itemsize // 8)


def _npz_header(archive: zipfile.ZipFile, member: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(member) as stream:
        old = np.lib.format.read_magic(stream) == (1, 0)
        shape, _, dtype = (np.lib.format.read_array_header_1_0 if old else np.lib.format.read_array_header_2_0)(stream)
    return shape, dtype


def _npz(path: Path, archive: zipfile.ZipFile, member: str) -> np.ndarray:
    if _npz_header(archive, member)[1].hasobject:
        raise InputError(
            f"{path}: {member.removesuffix('.npy')} holds pickled Python objects, which are unsafe to load. "
            "Save it with .astype(float) or .astype(str)."
        )
    with archive.open(member) as stream:
        return np.lib.format.read_array(stream, allow_pickle=False)


def _matlab(path: Path) -> Arrays:
    from scipy import io, sparse

    def load(name: str) -> np.ndarray:
        values = io.loadmat(path, variable_names=[name])[name]
        if values.dtype.names:
            raise InputError(f"{path}: {name} is a struct. Save its fields as variables: save(file, '-struct', ...).")
        if values.dtype == object:  # a cell array of strings
            return np.array([str(np.squeeze(cell)) for cell in values.flat]).reshape(values.shape)
        return values.toarray() if sparse.issparse(values) else values

    try:
        shapes = {name: shape for name, shape, _ in io.whosmat(path)}
    except (io.matlab.MatReadError, TypeError) as error:
        raise ValueError(error) from None
    check_size(path, sum(math.prod(map(int, shape)) for shape in shapes.values()))
    return {name: partial(load, name) for name in shapes}


def _hdf5(path: Path, file: Any, group: str | None) -> Arrays:
    import h5py

    def load(dataset: Any) -> np.ndarray:
        if h5py.check_string_dtype(dataset.dtype):
            return np.array(dataset.asstr("utf-8")[()], dtype=str)
        if dataset.dtype.hasobject:
            raise InputError(f"{path}: {dataset.name} holds pickled or nested objects. Save it as Parquet or CSV.")
        values = np.asarray(dataset[()])
        return values.T if suffix(path) == ".mat" else values  # MATLAB stores columns first

    if np.array_equal(file.attrs.get("format"), b"gpuens study"):
        raise InputError(f"{path} is a study, the result of a sweep, not data or scores. Give it to `gpuens report`.")
    for name in filter(None, (group or "").split("/")):
        file = file[find_column(path, list(file), name, "group")]
    while isinstance(file, h5py.Group) and len(file) == 1:
        file = next(iter(file.values()))
    if isinstance(file, h5py.Dataset):
        file = {"X": file}
    elif file.attrs.get("pandas_type") == b"frame_table":
        raise InputError(f"{path} is in pandas' table format, which needs unpickling. Save it as Parquet or CSV.")
    datasets = {name: part for name, part in file.items() if isinstance(part, h5py.Dataset)}
    if not datasets and len(file):
        raise InputError(f"{path} holds the groups {', '.join(file)}. Choose one with {option('sheet')}.")
    check_size(path, sum(_cells(part.shape or (), part.dtype) for part in datasets.values()))
    return {name: partial(load, part) for name, part in datasets.items()}
