"""The file of a saved model: a zip of NumPy arrays and one JSON header. Loading it never runs code from it."""

import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np

from gpuens.data.preparation import Preparation
from gpuens.errors import InputError
from gpuens.files import PathLike, atomic_output, check_output
from gpuens.version import __version__

FORMAT_VERSION = 2

_HEADER = "gpuens-model.json"
_LIBRARIES = ("numpy", "scipy", "scikit-learn", "numba", "pyod")
_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, LookupError, TypeError, ValueError, RuntimeError)


def _installed_versions() -> dict[str, str]:
    return {"gpuens": __version__} | {name: version(name) for name in _LIBRARIES}


@dataclass(frozen=True, eq=False)
class ModelFile:
    """What a saved model holds. The code of each kind checks its own settings and arrays.

    Attributes
    ----------
    kind : str
        Which model this is, for example ``"stack"``.
    preparation : Preparation
        The names of the features, and how they become a matrix of numbers.
    settings : mapping
        Anything that JSON can hold.
    arrays : mapping of str to ndarray
        Arrays of numbers or strings.
    versions : mapping of str to str
        The libraries that wrote it.
    format_version : int
        That of the file that it was read from. Saving writes the current one.
    """

    kind: str
    preparation: Preparation
    settings: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]
    versions: Mapping[str, str] = field(default_factory=_installed_versions)
    format_version: int = FORMAT_VERSION

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write the file, whole or not at all."""
        header = {
            "format_version": FORMAT_VERSION,
            "versions": dict(self.versions),
            "kind": self.kind,
            "preparation": self.preparation.to_dict(),
            "settings": dict(self.settings),
        }
        check_output(path, overwrite, holds=".model")
        with (
            atomic_output(path, overwrite) as temporary,
            zipfile.ZipFile(temporary, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file,
        ):
            file.writestr(_HEADER, json.dumps(header, indent=1))
            for name, array in self.arrays.items():
                with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    @classmethod
    def load(cls, path: PathLike, kind: str | None = None) -> "ModelFile":
        """Read a file; with `kind`, refuse a model of any other kind."""
        with open(path, "rb") as stream, _reading(path):
            file = zipfile.ZipFile(stream)
            header = json.loads(file.read(_HEADER))
            if header["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {header['format_version']}, newer than this gpuens reads. "
                    "Upgrade gpuens."
                )
            if kind not in (None, header["kind"]):
                raise InputError(f"{path} holds a model of kind {header['kind']!r}, not {kind!r}.")
            arrays = {
                name.removesuffix(".npy"): np.lib.format.read_array(file.open(name), allow_pickle=False)
                for name in file.namelist()
                if name.endswith(".npy")
            }
            preparation = Preparation.from_dict(header["preparation"])
            return cls(
                header["kind"], preparation, header["settings"], arrays, header["versions"], header["format_version"]
            )


@contextmanager
def damage_in(path: PathLike, kind: str) -> Iterator[None]:
    """Turn the errors of rebuilding a model from settings and arrays that do not fit together into an InputError."""
    try:
        yield
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, SyntaxError) as error:
        raise InputError(f"{path} is a damaged {kind} ({error!r}).") from None


@contextmanager
def _reading(path: PathLike) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        raise InputError(f"{path} is not a gpuens model, or is damaged ({error}).") from None
