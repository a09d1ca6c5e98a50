"""A study without its arrays, as JSON. docs/study-format.md lists the keys."""

import json
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from gpuens.data.origin import Form
from gpuens.engine.subsets import Subsets
from gpuens.study.dataset import Dataset, TableSplit, folder_key
from gpuens.study.settings import Settings
from gpuens.study.spans import Spans
from gpuens.study.study import Study

_ALL_DONE = "all"


def dump(study: Study) -> bytes:
    header = {
        "settings": _described(study.settings, "masks"),
        "datasets": [_entry(dataset) for dataset in study.datasets],
        "failed": without_folders(study.failed),
        "runs": study.runs,
        "shard": study.shard,
    }
    return json.dumps(header, default=lambda array: array.tolist()).encode()


def without_folders(failed: Mapping[str, str]) -> dict[str, str]:
    """Cut the absolute paths of failed inputs down to their names, with the last folder if two share a name."""
    uses = Counter(Path(label).name for label in failed)
    short = {}
    for label, reason in failed.items():
        path, name = Path(label), label
        if path.is_absolute():
            name = path.name if uses[path.name] == 1 else os.path.join(path.parent.name, path.name)
        short[name] = reason.replace(label, name)
    return short


def _described(record: Any, *left_out: str) -> dict[str, Any]:
    return {field.name: getattr(record, field.name) for field in fields(record) if field.name not in left_out}


def _entry(dataset: Dataset) -> dict[str, Any]:
    return _described(dataset, "procedures", "read", "pieces") | {
        "subsets": _described(dataset.subsets, "masks"),
        "origin": dataset.origin and asdict(dataset.origin),
        "forms": {name: form._asdict() for name, form in dataset.forms.items()},
        "done": _ALL_DONE if dataset.complete else dataset.done,
    }


def parse(text: bytes, version: int, masks: np.ndarray | None) -> Study:
    header = json.loads(text)
    if version == 1:
        _upgrade(header)
    settings = Settings(**header["settings"] | {"procedures": tuple(header["settings"]["procedures"])}, masks=masks)
    datasets = tuple(_dataset(entry, settings) for entry in header["datasets"])
    shard = header["shard"] and tuple(header["shard"])
    return Study(settings, datasets, header["failed"], tuple(header["runs"]), shard)


def _upgrade(header: dict[str, Any]) -> None:
    """Turn a header of format 1 into one of format 2."""
    header["settings"]["arithmetic"] = 1
    for entry in header["datasets"]:
        source = entry.pop("source")
        path = source and PureWindowsPath(source)  # which splits at either kind of slash
        entry.update(file=path and path.name, folder=path and folder_key(path), origin=None, forms={}, notes=[])


def _dataset(entry: dict[str, Any], settings: Settings) -> Dataset:
    subsets = Subsets(**entry["subsets"] | {"sizes": tuple(entry["subsets"]["sizes"])}, masks=settings.masks)
    if entry["done"] == _ALL_DONE:
        done: dict[str, Spans] = dict.fromkeys(settings.procedures, ((0, len(subsets)),))
    else:
        done = {name: _spans(spans) for name, spans in entry["done"].items()}
    typed: dict[str, Any] = {
        "names": tuple(entry["names"]),
        "singles": np.array(entry["singles"]),
        "seconds": None if entry["seconds"] is None else np.array(entry["seconds"]),
        "origin": entry["origin"] and TableSplit(**entry["origin"]),
        "forms": {name: Form(**form) for name, form in entry["forms"].items()},
        "notes": tuple(entry["notes"]),
        "subsets": subsets,
        "assigned": _spans(entry["assigned"]),
        "done": done,
    }
    return Dataset(**entry | typed, procedures=settings.procedures)


def _spans(pairs: list[list[int]]) -> Spans:
    return tuple((start, stop) for start, stop in pairs)
