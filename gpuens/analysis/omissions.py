"""What a study's averages leave out, and why: inputs, data sets, detectors, and the columns of the tables."""

import pandas as pd

from gpuens.study.dataset import Dataset
from gpuens.study.study import Study

NOTE = "a note on the table"
ABSENT = "it is not in the score matrix"
_LARGEST_POOL = 64  # beyond it the pools share little, and every absence would be a long list


def omissions(study: Study) -> pd.DataFrame:
    """Return a row for each ``dataset``, ``what`` it lacks and ``why``. The reader's notes are rows too."""
    pool = list(dict.fromkeys(name for dataset in study.datasets for name in dataset.names))
    rows = [(name, "the input", reason) for name, reason in study.failed.items()]
    for dataset in study.datasets:
        absent = [name for name in pool if name not in dataset.names] if len(pool) <= _LARGEST_POOL else []
        reasons = [*_as_a_whole(study, dataset), *(dict.fromkeys(absent, ABSENT) | dataset.left_out).items()]
        rows += [(dataset.name, *reason) for reason in reasons]
        rows += [(dataset.name, NOTE, note) for note in dataset.notes]
    return pd.DataFrame(rows, columns=["dataset", "what", "why"])


def by_reason(rows: pd.DataFrame) -> list[tuple[str, str, list[str]]]:
    """Return what is left out, why, and from which data sets; the commonest first."""
    places: dict[tuple[str, str], list[str]] = {}
    for dataset, what, why in rows.drop_duplicates().itertuples(index=False):
        places.setdefault((what, why), []).append(dataset)
    return [(*reason, names) for reason, names in sorted(places.items(), key=lambda item: -len(item[1]))]


def _as_a_whole(study: Study, dataset: Dataset) -> list[tuple[str, str]]:
    if not dataset.subsets.population:
        return [("the data set", f"it has fewer than {study.settings.min_size} usable detectors")]
    return [] if dataset.complete else [("the data set", "its sweep is not finished")]
