"""A deployed ensemble and its model file.

The file holds data only: the members' names and parameters, the rows that they were fitted on, their scores and the
seed. Loading fits them again and checks that they score as they did.
"""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuens.combining.combiner import Combiner
from gpuens.combining.score_arrays import freeze, warn_of_left_out
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.preparation import Preparation
from gpuens.errors import InputError
from gpuens.files import PathLike, atomic_output
from gpuens.model_file import ModelFile
from gpuens.notices import log
from gpuens.version import __version__

if TYPE_CHECKING:
    import pandas as pd

    from gpuens.detectors.specs import Detector
    from gpuens.models.members import Members, Sample

KIND = "ensemble"
RECIPE_FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Model:
    """Preparation, then the members, then the combiner. A row whose score is above `threshold` is an anomaly.

    Without `members`, the columns of the data are the members' scores.
    """

    preparation: Preparation
    combiner: Combiner
    threshold: float
    members: "Members | None" = None

    @property
    def names(self) -> tuple[str, ...]:
        """The members' names."""
        return self.combiner.members

    @property
    def typical(self) -> np.ndarray:
        """The members' scores of an ordinary row."""
        return self.combiner.zscore.shift

    @property
    def signs(self) -> np.ndarray:
        """−1 for each member whose column of scores is negated on reading, else 1."""
        return np.ones(len(self.names)) if self.members else self.preparation.scale

    def member_scores(self, features: "pd.DataFrame") -> np.ndarray:
        """Return (rows, members) for rows from `read_chunks`."""
        return self.scores_of_rows(self.preparation.transform(features))

    def scores_of_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows, members) for prepared rows."""
        values = rows if self.members is None else self.members.scores(rows)
        self.combiner.warn_of_gaps(values)
        return values

    def combine(self, values: np.ndarray) -> np.ndarray:
        """Turn (rows, members) into one score per row."""
        return self.combiner.of_members(values, self.threshold)

    def recipe(self) -> dict[str, Any]:
        """Return how the members' scores are combined, ready for JSON."""
        negated = np.array(self.names)[self.signs < 0].tolist()
        head = {"format_version": RECIPE_FORMAT_VERSION, "gpuens": __version__, "procedure": self.combiner.procedure}
        facts = {"members": list(self.names), "negated": negated, "threshold": self.threshold}
        return head | facts | {"alarm": self.combiner.alarm(self.threshold)} | self.combiner.recipe()

    def save_recipe(self, path: PathLike, overwrite: bool = False) -> None:
        """Write `recipe` as JSON."""
        with atomic_output(path, overwrite) as temporary:
            temporary.write_text(json.dumps(self.recipe(), allow_nan=False) + "\n")

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        """Write a model file. If there are `members`, it contains the rows that they were fitted and judged on."""
        combiner, matrix = self.combiner, self.combiner.matrix
        settings = {"procedure": combiner.procedure, "seed": combiner.seed, "threshold": self.threshold}
        settings["members"] = self.names
        arrays = {"scores": matrix.scores, "labels": matrix.labels}
        if matrix.has_reference:
            arrays["reference"] = matrix.reference
        if self.members:
            from gpuens.models.members import describe

            settings["detectors"] = list(map(describe, self.members.detectors))
            arrays |= {f"rows/{name}": rows for name, rows in self.members.sample._asdict().items() if rows is not None}
        ModelFile(KIND, self.preparation, settings, arrays).save(path, overwrite)

    @classmethod
    def from_file(cls, file: ModelFile, path: PathLike) -> "Model":
        """Rebuild the model from the `file` that was read from `path`."""
        settings, arrays = file.settings, file.arrays
        try:
            parts = arrays["scores"], arrays["labels"], arrays.get("reference"), settings["members"]
            combiner = freeze(ScoreMatrix(*parts, name=str(path)), settings["procedure"], int(settings["seed"]))
            model = cls(file.preparation, combiner, float(settings["threshold"]))
            if "detectors" not in settings:
                return model
            from gpuens.models.members import Sample, from_description

            sample = Sample(**{name: arrays[f"rows/{name}"] for name in Sample._fields if f"rows/{name}" in arrays})
            versions = ", ".join(f"{name} {version}" for name, version in file.versions.items())
            detectors = list(map(from_description, settings["detectors"]))
            return model.with_members(detectors, sample, f"{path} (saved with {versions})")
        except InputError:
            raise
        except (KeyError, TypeError, ValueError, SyntaxError) as error:
            raise InputError(f"{path} is a damaged ensemble ({error!r}).") from None

    def with_members(self, detectors: "list[Detector]", sample: "Sample", source: str) -> "Model":
        """Fit the members whose scores of `sample` the combiner knows. If they now score otherwise, refit it too."""
        from gpuens.models.members import fit_members, refit

        old = self.combiner
        members = refit(detectors, sample, old.seed)
        if members.reproduce(old.matrix.reference):
            return Model(self.preparation, old, self.threshold, members)

        log.warning(
            f"{source}: the detectors do not repeat their earlier scores. The combiner and the threshold are fitted "
            "to the new ones."
        )
        members, matrix = fit_members(detectors, sample, old.seed, name=source)
        warn_of_left_out(matrix)
        combiner = freeze(matrix, old.procedure, old.seed)
        before = old.fitted_scores()
        scores = np.sort(combiner.fitted_scores())
        below = round(float(np.mean(before <= self.threshold)) * len(scores))
        return Model(self.preparation, combiner, float(scores[max(below - 1, 0) : below + 1].mean()), members)


def score_columns(names: tuple[str, ...], matrix: ScoreMatrix) -> Preparation:
    """Return the preparation of a model without detectors: it negates some columns, and leaves gaps as they are."""
    signs = np.where(np.isin(names, matrix.negated), -1.0, 1.0)
    return Preparation(list(names), {}, np.full(len(names), np.nan), np.zeros(len(names)), signs, matrix.layouts)
