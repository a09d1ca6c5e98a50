"""Why a row is odd.

A feature's effect is what the row's score loses when that feature becomes typical, plus what a typical row's score
gains from it. The first alone would overlook features that are far out together.
"""

import numpy as np
import pandas as pd

from gpuens.models.model import Model

USUAL_SHARE = 0.95

_MOST_NAMED = 3
_MOST_TRIED = 24  # per row: those farthest from typical
_LEAST_EFFECT = 0.1  # as a share of the largest


class Explainer:
    """Explains rows against some `ordinary` ones. Both are features as the reader gives them."""

    def __init__(self, model: Model, ordinary: pd.DataFrame) -> None:
        self._model, preparation = model, model.preparation
        numeric = [name for name in preparation.columns if name not in preparation.categories]
        self._names = [*numeric, *preparation.categories]
        widths = [1] * len(numeric) + [len(known) for known in preparation.categories.values()]
        self._feature_of = np.repeat(np.arange(len(widths)), widths)  # for each prepared column

        finite = ordinary[numeric].where(np.isfinite(ordinary[numeric].to_numpy(np.float64)))
        self._ranges = finite.quantile([(1 - USUAL_SHARE) / 2, (1 + USUAL_SHARE) / 2], interpolation="nearest")
        self._shares = {name: ordinary[name].value_counts(normalize=True) for name in preparation.categories}
        typical = finite.median().to_dict() | {name: shares.index[0] for name, shares in self._shares.items()}
        self._typical = model.prepare(pd.DataFrame([typical]))[0]
        spread = np.abs(model.prepare(ordinary) - self._typical).mean(axis=0)
        self._spread = np.maximum(spread, 1e-9)

    def __call__(self, features: pd.DataFrame) -> list[str]:
        """Return a phrase for each row, such as ``flow 91 (usual 10 to 14)``."""
        phrases = []
        for row, cells in zip(self._model.prepare(features), features[self._names].to_numpy(object), strict=True):
            causes = [(self._names[at], cells[at]) for at in self._causes(row)]
            unusual = [cause for cause in causes if self._is_unusual(*cause)]
            listed = "; ".join(self._phrase(*cause) for cause in (unusual or causes)[:_MOST_NAMED])
            phrases.append(f"given the other features: {listed}" if causes and not unusual else listed)
        return phrases

    def _causes(self, row: np.ndarray) -> list[int]:
        distances = np.bincount(self._feature_of, np.abs(row - self._typical) / self._spread)
        tried = np.argsort(-distances, kind="stable")[:_MOST_TRIED]
        tried = tried[distances[tried] > 0]
        is_tried = self._feature_of == tried[:, None]
        mended, spoilt = np.where(is_tried, self._typical, row), np.where(is_tried, row, self._typical)
        own, typical, *others = self._model.judge(np.vstack([row, self._typical, mended, spoilt])).scores
        without, alone = np.reshape(others, (2, -1))
        effects = (own - without) + (alone - typical)
        if not (effects > 0).any():
            effects = distances[tried]
        return [tried[at] for at in np.argsort(-effects, kind="stable") if effects[at] >= _LEAST_EFFECT * effects.max()]

    def _is_unusual(self, name: str, cell: str | float) -> bool:
        if isinstance(cell, str):
            return bool(self._shares[name].get(cell, 0) < 1 - USUAL_SHARE)
        low, high = self._ranges[name]
        return not low <= cell <= high

    def _phrase(self, name: str, cell: str | float) -> str:
        if isinstance(cell, str):
            return f"{name} {cell!r} ({self._shares[name].get(cell, 0):.1%} of usual rows)"
        low, high = self._ranges[name]
        if np.isnan(cell):
            return f"{name} is missing"
        value, lowest, highest = _distinctly(cell, low, high)
        usual = lowest if low == high else f"{lowest} to {highest}"
        return f"{name} {value} (usual {usual})"


def _distinctly(*numbers: float) -> list[str]:
    """Round numbers to four digits, or to as many as it takes to tell them apart."""
    for digits in range(4, 16):
        rounded = [float(f"{number:.{digits}g}") for number in numbers]
        if len(set(rounded)) == len(set(numbers)):
            break
    return [f"{number:.15g}" for number in rounded]
