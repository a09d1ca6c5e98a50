"""Frozen dataclasses that turn into JSON and plain arrays, and back, without any code being stored or run.

The names of these classes and of their fields are part of the model file format.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar, dataclass_transform

import numpy as np

_Class = TypeVar("_Class", bound=type)

_CLASSES: dict[str, type] = {}


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def storable(cls: _Class) -> _Class:
    """Make a frozen dataclass that `pack` accepts. Its fields may hold JSON values, arrays and other such classes."""
    assert cls.__name__ not in _CLASSES
    _CLASSES[cls.__name__] = dataclass(frozen=True, eq=False)(cls)
    cls.__getstate__ = _fields  # type: ignore[assignment]  # a copy leaves behind what was only cached
    return cls


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return `value` as JSON, adding its arrays to `arrays`. Equal arrays are kept once."""
    if isinstance(value, np.ndarray):
        name = digest(value)[:16]
        arrays[name] = value
        return {"array": name}
    if isinstance(value, list | tuple):
        return [pack(item, arrays) for item in value]
    if isinstance(value, Mapping):
        return {"map": {key: pack(item, arrays) for key, item in value.items()}}
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if _CLASSES.get(type(value).__name__) is not type(value):
        raise TypeError(f"a {type(value).__name__} cannot be stored")
    return {"class": type(value).__name__, "fields": {key: pack(item, arrays) for key, item in _fields(value).items()}}


def unpack(packed: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """Undo `pack`. Lists come back as tuples. Damage raises KeyError, TypeError or ValueError."""
    match packed:
        case {"array": name}:
            return arrays[name]
        case {"map": items}:
            return {key: unpack(item, arrays) for key, item in dict(items).items()}
        case {"class": name, "fields": items}:
            return _CLASSES[name](**unpack({"map": items}, arrays))
        case list():
            return tuple(unpack(item, arrays) for item in packed)
    return packed


def digest(*arrays: np.ndarray) -> str:
    """Return the SHA-256 of some arrays' types, shapes and values."""
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(repr((array.dtype.str, array.shape)).encode())
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()


def require(condition: object, fault: str) -> None:
    """Raise ValueError unless `condition` holds. Compiled loops check no bounds, so their inputs are checked first."""
    if not condition:
        raise ValueError(fault)


def _fields(value: Any) -> dict[str, Any]:
    return {part.name: getattr(value, part.name) for part in fields(value)}
