"""A model's fitted detectors: fitting them in workers, scoring with them here, and making them ready for a file."""

import ast
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from gpuens.data.split import Sample
from gpuens.detectors.catalogue import CATALOGUE
from gpuens.detectors.column import OVER_BUDGET
from gpuens.detectors.frozen.batch import Fitted, batches
from gpuens.detectors.specs import Detector
from gpuens.errors import GpuensError, InputError
from gpuens.notices import option
from gpuens.storable import require, storable
from gpuens.user_code import in_users_code

if TYPE_CHECKING:
    from gpuens.detectors.runner import Columns, Runner


@storable
class Description:
    """A PyOD detector as text. `params` is a Python literal."""

    name: str
    kind: str
    params: str

    @classmethod
    def of(cls, detector: Detector) -> "Description | None":
        """Describe a detector; None if only code could rebuild it."""
        params = detector.params
        if detector.kind and detector.model is not None:
            params = {name: value for name, value in detector.model.get_params(deep=False).items() if name != "device"}
            params = {name: value.item() if isinstance(value, np.generic) else value for name, value in params.items()}
            if params.get("random_state", 0) is None:
                del params["random_state"]
            params |= detector.params
        with suppress(ValueError, SyntaxError):
            if detector.kind and ast.literal_eval(repr(params)) == params:
                return cls(detector.name, detector.kind, repr(params))
        return None

    def detector(self) -> Detector:
        require(self.kind in CATALOGUE, f"there is no detector {self.kind!r}")
        return Detector(self.name, self.kind, dict(ast.literal_eval(self.params)))


@storable
class StoredMember:
    """A member in a file: frozen arrays or, for a detector that cannot be frozen, what it takes to fit it again."""

    name: str
    description: Description | None
    fitted: Fitted | None
    rows: np.ndarray | None
    seed: int


@dataclass(frozen=True, eq=False)
class Member:
    """One fitted detector. `rows` are its training rows, kept only if it cannot be frozen."""

    detector: Detector
    fitted: Fitted
    seed: int
    rows: np.ndarray | None = None

    @property
    def stored_rows(self) -> int:
        """How many training rows its file holds."""
        return self.fitted.stored_rows if self.rows is None else len(self.rows)

    def stored(self, with_rows: bool) -> StoredMember:
        name, description = self.detector.name, Description.of(self.detector)
        if self.rows is None:
            return StoredMember(name, description, self.fitted, None, self.seed)
        check_savable([self.detector], with_rows)
        return StoredMember(name, description, None, self.rows, self.seed)

    @classmethod
    def restored(cls, stored: StoredMember) -> "Member":
        detector = stored.description.detector() if stored.description else Detector(stored.name)
        if stored.fitted is not None:
            return cls(detector, stored.fitted, stored.seed)
        require(stored.description and stored.rows is not None, f"{stored.name} has neither a fit nor rows")
        assert stored.rows is not None
        return refit([replace(detector, as_published=True)], Sample(stored.rows, ()), stored.seed)[0].members[0]


def check_savable(detectors: Sequence[Detector], with_rows: bool) -> None:
    """Refuse detectors that a model file cannot hold, or only with their training rows when that was not asked for."""
    for detector in detectors:
        if detector.freezes or detector.entry.set_based:
            continue
        if not Description.of(detector):
            raise InputError(
                f"A model file holds only PyOD detectors with plain parameters, and {detector.name} is not one. "
                "Pickle the ensemble instead."
            )
        if not with_rows:
            raise InputError(
                f"{detector.name} cannot be frozen to arrays, so its file must hold all its training rows and "
                f"fit it again on loading. Allow that with {option('with_rows', True)}, or leave {detector.name} out."
            )


@dataclass(frozen=True, eq=False)
class Members:
    """Fitted detectors that score prepared rows together. Frozen ones may do so from several threads at once."""

    members: tuple[Member, ...]

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(member.detector.name for member in self.members)

    @cached_property
    def _longest_search_first(self) -> list[int]:
        return sorted(range(len(self.members)), key=lambda at: -self.members[at].fitted.neighbours)

    def take(self, names: Sequence[str]) -> "Members":
        return Members(tuple(self.members[self.names.index(name)] for name in names))

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """Return the raw scores of prepared rows, as (rows, members)."""
        columns, done = np.empty((len(self.members), len(rows))), 0
        for batch in batches(rows):
            for at in self._longest_search_first:
                try:
                    columns[at, done : done + len(batch.rows)] = self.members[at].fitted.scores(batch)
                except Exception as error:
                    raise GpuensError(f"{self.names[at]} could not score the rows: {in_users_code(error)}") from error
            done += len(batch.rows)
        return columns.T


def fit_members(
    runner: "Runner", sample: Sample, source: str, only: Sequence[str] | None = None, budget: float = math.inf
) -> tuple[Members, "Columns"]:
    """Fit a runner's detectors, and return those that work with their scores of the sample.

    A `budget` of seconds stops those that are not done in time, but one is always fitted.
    """
    from gpuens.detectors.runner import finished, side_by_side

    columns = finished(runner.start(sample, only=only, as_members=True, budget=budget))
    for name in [name for name, column in columns.items() if column.failure == OVER_BUDGET]:
        if all(column.failure for column in columns.values()):
            columns |= finished(runner.start(sample, only=[name], as_members=True))
    members = []
    for detector in runner.detectors:
        if detector.name in columns and (fitted := columns[detector.name].fitted):
            rows = None if detector.freezes else sample.train[: detector.training_rows(*sample.train.shape)]
            members.append(Member(detector, fitted, runner.seed, rows))
    return Members(tuple(members)), side_by_side(source, columns)


def refit(detectors: Sequence[Detector], sample: Sample, seed: int) -> tuple[Members, "Columns"]:
    """Fit again, without limits, detectors that once worked on these rows."""
    from gpuens.detectors.runner import Runner

    if missing := [detector for detector in detectors if detector.unavailable]:
        raise InputError(f"The model holds {missing[0].name}, and {missing[0].unavailable}")
    with Runner(list(detectors), seed=seed, timeout=math.inf, memory=math.inf, cache=False) as runner:
        members, columns = fit_members(runner, sample, "The model")
    for name, reason in columns.left_out.items():
        raise InputError(f"The model's {name} cannot be fitted here: {reason}.")
    return members, columns
