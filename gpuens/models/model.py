"""A deployed ensemble, and its model file: frozen arrays and constants, from which nothing has to be fitted again."""

import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuens.combining import procedure, supervised_head  # noqa: F401  (a file names their classes)
from gpuens.combining.combiner import Combiner
from gpuens.combining.guard import Guard
from gpuens.data.matrix import Scores
from gpuens.data.preparation import Preparation
from gpuens.detectors.members import Member, Members, StoredMember
from gpuens.files import PathLike, atomic_output, check_output
from gpuens.model_file import ModelFile, damage_in
from gpuens.notices import log, option
from gpuens.predictor import Predictor, Source, Verdict
from gpuens.storable import pack, storable, unpack
from gpuens.supervised.classifiers import Classifiers
from gpuens.version import __version__

if TYPE_CHECKING:
    import pandas as pd

KIND = "ensemble"
RECIPE_FORMAT_VERSION = 1


@storable
class Calibration:
    """How the combined scores were spread at fit: ascending, so that they tell nothing about any one row."""

    ascending: np.ndarray
    contamination: float


@storable
class StoredModel:
    """The parts of a `Model` besides its preparation, as its file holds them."""

    source: Source
    threshold: float
    combiner: Combiner
    calibration: Calibration
    members: tuple[StoredMember, ...]
    classifiers: Classifiers | None
    guard: Guard


@dataclass(frozen=True, eq=False)
class Model(Predictor):
    """Preparation, then the members, then the combiner.

    Attributes
    ----------
    members : Members or None
        The detectors, for the combiner or for the classifiers. Without them, the columns of the data are scores.
    classifiers : Classifiers or None
        If the combiner has any among its members.
    guard : Guard
    """

    combiner: Combiner
    calibration: Calibration
    members: Members | None = None
    classifiers: Classifiers | None = None
    guard: Guard = field(default_factory=Guard.none)

    @property
    def names(self) -> tuple[str, ...]:
        return self.combiner.members

    @property
    def typical(self) -> np.ndarray:
        return self.combiner.zscore.shift

    @property
    def alarm(self) -> float:
        return self.combiner.alarm(self.threshold)

    @property
    def signs(self) -> np.ndarray:
        """−1 for each member whose column of scores is negated on reading, else 1."""
        return np.ones(len(self.names)) if self.members else self.preparation.scale

    @property
    def stored_rows(self) -> dict[str, int]:
        """The members that are made of training rows, and how many each holds."""
        members = self.members.members if self.members else ()
        return {member.detector.name: count for member in members if (count := member.stored_rows)}

    def prepare(self, features: "pd.DataFrame") -> np.ndarray:
        # Among scores, a gap is not filled and an infinite value is not clipped.
        return super().prepare(features) if self.members else features.to_numpy(np.float64) * self.signs

    def combine(self, values: np.ndarray) -> np.ndarray:
        return self.combiner.of_members(values, self.threshold)

    def _judge(self, rows: np.ndarray) -> Verdict:
        scores, names = self._all_scores(rows)
        values = scores if names == self.names else scores[:, list(map(names.index, self.names))]
        combined, alarms = self.combine(values), {}
        if (odd := ~np.isfinite(values) | (values > self.combiner.far)).any():
            self.combiner.warn_of_gaps(values)
            for name, column, flagged in zip(self.names, values.T, odd.T, strict=True):
                alarms[f"no score from {name}"] = ~np.isfinite(column)
                alarms[f"extreme for {name}"] = flagged & np.isfinite(column)
        if self.guard.names:
            guarded = scores[:, list(map(names.index, self.guard.names))]
            for name, extreme in zip(self.guard.names, self.guard.extreme(guarded).T, strict=True):
                alarms[f"extreme for {name}"] = extreme & (combined <= self.threshold)
            combined = self.guard.lift(combined, guarded, self.threshold)
        return Verdict(combined, values, alarms)

    def _all_scores(self, rows: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return the scores of every detector and classifier, and their names."""
        if not self.members:
            return rows, self.names
        rows = self.source.constants.without(rows)
        scores, names = self.members.scores(rows), self.members.names
        if not self.classifiers:
            return scores, names
        inputs = scores[:, list(map(names.index, self.classifiers.inputs.detectors))]
        return np.hstack([scores, self.classifiers.probabilities(rows, inputs)]), (*names, *self.classifiers.names)

    def recipe(self) -> dict[str, Any]:
        """Return how the members' scores are combined, ready for JSON."""
        negated = np.array(self.names)[self.signs < 0].tolist()
        head = {"format_version": RECIPE_FORMAT_VERSION, "gpuens": __version__, "procedure": self.combiner.procedure}
        facts = {"members": list(self.names), "negated": negated, "threshold": self.threshold, "alarm": self.alarm}
        facts["guard"] = dict(zip(self.guard.names, self.guard.limits.tolist(), strict=True))
        return head | facts | self.combiner.recipe()

    def save_recipe(self, path: PathLike, overwrite: bool = False) -> None:
        """Write `recipe` as JSON."""
        with atomic_output(check_output(path, overwrite, holds=".json"), overwrite) as temporary:
            temporary.write_text(json.dumps(self.recipe(), allow_nan=False) + "\n")

    def save(self, path: PathLike, overwrite: bool = False, *, with_rows: bool = False) -> None:
        """Write a model file, and say which members put training rows into it.

        A member that cannot be frozen is saved, as its parameters and training rows, only `with_rows`.
        """
        members = tuple(member.stored(with_rows) for member in self.members.members) if self.members else ()
        arrays: dict[str, np.ndarray] = {}
        settings = pack(
            StoredModel(
                self.source, self.threshold, self.combiner, self.calibration, members, self.classifiers, self.guard
            ),
            arrays,
        )
        ModelFile(KIND, self.preparation, settings, arrays).save(path, overwrite)
        if holders := [f"{name} ({count:,})" for name, count in self.stored_rows.items()]:
            log.warning(
                f"{path} holds training rows, since these members are made of them: {', '.join(holders)}. Share it "
                f"only as you would the data, or fit with {option('no_rows', True)}."
            )

    @classmethod
    def from_file(cls, file: ModelFile, path: PathLike) -> "Model":
        """Rebuild the model from the `file`, of the current format, that was read from `path`."""
        with damage_in(path, KIND):
            stored = unpack(file.settings, file.arrays)
            members = Members(tuple(map(Member.restored, stored.members))) if stored.members else None
            return cls(
                file.preparation,
                stored.source,
                stored.threshold,
                stored.combiner,
                stored.calibration,
                members,
                stored.classifiers,
                stored.guard,
            )


def score_columns(names: tuple[str, ...], known: Scores) -> Preparation:
    """Return the preparation of a model without detectors: it names some columns, and negates some of them."""
    signs = np.where(np.isin(names, known.negated), -1.0, 1.0)
    return Preparation(list(names), {}, np.full(len(names), np.nan), np.zeros(len(names)), signs, known.layouts)
