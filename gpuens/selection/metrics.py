"""How good some scores are, and how sure that is when rows are not independent."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from gpuens.data.dependence import Dependence

# Each row both tests its own fold's model and trains the others. Where labels say little, that doubles the variance
# of a held-out figure, unseen by the jackknife. And the saved model is not the one that was tested.
WIDENING = 1.5

_PARTS = 40
_AUC_TRIALS_PER_ANOMALY = 3  # an anomaly's place among the normal rows tells more than a hit or a miss would


class Estimate(NamedTuple):
    """A figure with its 95% interval."""

    value: float
    low: float
    high: float


class Ranking:
    """Rows sorted by score once, so that measuring them under other weights takes no more sorting."""

    def __init__(self, scores: np.ndarray, labels: np.ndarray) -> None:
        self.values, self._level = np.unique(-scores, return_inverse=True)
        self.values, self._labels = -self.values, labels

    def found(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight of the anomalies, and of the normal rows, at or above each score, the highest first."""
        both = np.bincount(2 * self._level + self._labels, weights, 2 * len(self.values))
        return both[1::2].cumsum(), both[::2].cumsum()

    def auc(self, weights: np.ndarray) -> float:
        anomalies, normals = self.found(weights)
        twice = np.diff(normals, prepend=0) @ (2 * anomalies - np.diff(anomalies, prepend=0))
        return _share(twice / 2, anomalies[-1] * normals[-1])

    def ap(self, weights: np.ndarray) -> float:
        anomalies, normals = self.found(weights)
        return _share(np.diff(anomalies, prepend=0) @ (anomalies / (anomalies + normals).clip(1e-300)), anomalies[-1])

    def best_f1_threshold(self, weights: np.ndarray) -> float:
        """Return the cut, midway between two scores, above which F1 is highest."""
        anomalies, normals = self.found(weights)
        f1 = anomalies / (anomalies + normals + anomalies[-1])
        best = int(f1[: max(1, len(f1) - 1)].argmax())  # flagging every row tells nobody anything
        return float(self.values[best : best + 2].mean())


def _share(part: float, whole: float) -> float:
    return float(part / whole) if whole > 0 else np.nan


class Evidence:
    """Labelled rows, and the noise in what is measured on them.

    A standard error comes from leaving out, in turn, each of up to 40 parts that are made of whole units (the
    jackknife). An interval has Agresti and Coull's form, so it does not vanish at a perfect score, with Student's t for
    the number of independent pieces.

    Parameters
    ----------
    anomaly_rate : float, optional
        The natural rate, if the rows were drawn at another. The normal rows are weighted to match it.
    """

    def __init__(self, labels: np.ndarray, dependence: Dependence, anomaly_rate: float | None = None) -> None:
        self.labels, self._episodes = labels, dependence.episodes
        self.rate = float(anomaly_rate or labels.mean())
        self.weights = np.where(labels, self.rate / labels.mean(), (1 - self.rate) / (1 - labels.mean()))
        units = np.unique(dependence.units, return_inverse=True)[1]
        # Dealt at random: evening out the anomalies would hide how much their number varies.
        self._part = (np.random.default_rng(0).permutation(units.max() + 1) % _PARTS)[units]
        self.anomalies, self.normals = (self.pieces(labels == label) for label in (1, 0))
        parts = min(len(np.unique(self._part[labels == label])) for label in (0, 1))
        self.freedom = min(parts, self.anomalies, self.normals) - 1

    def pieces(self, rows: np.ndarray) -> int:
        """Count the independent pieces of evidence among some rows."""
        return len(np.unique(self._episodes[rows]))

    @property
    def reach(self) -> float:
        """How many standard errors a 95% interval reaches to either side."""
        return WIDENING * float(stdtrit(self.freedom, 0.975)) if self.freedom > 0 else np.inf

    def measure(self, metric: str, scores: np.ndarray) -> Callable[[np.ndarray], float]:
        """Return ``auc`` or ``ap`` of some scores as a function of the rows' weights."""
        return getattr(Ranking(scores, self.labels), metric)

    def threshold(self, scores: np.ndarray, false_alarms: float | None, more_normal: ArrayLike = ()) -> float:
        """Return the cut of highest F1, or the one that a new normal row exceeds with at most that probability."""
        if false_alarms is None:
            return Ranking(scores, self.labels).best_f1_threshold(self.weights)
        normal = np.sort(np.r_[scores[self.labels == 0], more_normal])
        rank = int(np.ceil((len(normal) + 1) * (1 - false_alarms) - 1e-9))
        return float(normal[min(rank, len(normal)) - 1])

    def error(self, measure: Callable[[np.ndarray], float], parts: np.ndarray | None = None) -> float:
        """Return a measure's standard error. `parts` numbers the rows that are left out together, if not as usual."""
        parts = self._part if parts is None else parts
        values = np.array([measure(self.weights * (parts != part)) for part in np.unique(parts)])
        values = values[~np.isnan(values)]
        return float(np.sqrt((len(values) - 1) * values.var())) if len(values) > 1 else np.inf

    def gain(self, metric: str, scores: np.ndarray, rival: np.ndarray) -> tuple[float, float]:
        """Return by how much some scores beat others of the same rows, and half the width of its 95% interval."""
        ours, theirs = self.measure(metric, scores), self.measure(metric, rival)
        error = self.error(lambda weights: ours(weights) - theirs(weights))
        return ours(self.weights) - theirs(self.weights), min(1.0, self.reach * error) if self.freedom > 0 else 1.0

    def figures(
        self, scores: np.ndarray, flagged: np.ndarray, finally_flagged: np.ndarray, folds: np.ndarray
    ) -> dict[str, Estimate]:
        """Return precision, recall, alerts (a share of all rows), false_alarms (of the normal rows), ap and auc.

        The first four hang on a threshold, which is uncertain too. `flagged` comes from one for each of the `folds`
        that never saw its rows, so the error is at least what the differences between the folds show. The final model
        has yet another, which flags `finally_flagged`. It has seen them, so they stretch the interval but do not move
        the value.
        """
        anomalous, everything = self.labels == 1, np.ones(len(flagged), bool)

        def share(part: np.ndarray, whole: np.ndarray) -> Estimate:
            def measure(weights: np.ndarray) -> float:
                return _share(weights @ (part & whole), weights @ whole)

            error = max(self.error(measure), self.error(measure, folds))
            return self._estimate(measure(self.weights), error, self.pieces(whole))

        def shares(flags: np.ndarray) -> dict[str, Estimate]:
            return {
                "precision": share(anomalous, flags),
                "recall": share(flags, anomalous),
                "alerts": share(flags, everything),
                "false_alarms": share(flags, ~anomalous),
            }

        found = shares(flagged)
        for name, final in shares(finally_flagged).items():
            value, low, high = found[name]
            found[name] = Estimate(value, min(low, final.low), max(high, final.high))
        trials = {"ap": self.anomalies, "auc": _AUC_TRIALS_PER_ANOMALY * min(self.anomalies, self.normals)}
        for metric, most in trials.items():
            measure = self.measure(metric, scores)
            found[metric] = self._estimate(measure(self.weights), self.error(measure), most)
        return found

    def _estimate(self, value: float, error: float, most_trials: int) -> Estimate:
        """Give a value the interval of a share of as many trials as would have its error."""
        if not np.isfinite([value, error, self.reach]).all():
            return Estimate(value, 0.0, 1.0)
        value = float(np.clip(value, 0, 1))
        variance = value * (1 - value)
        # A share of 0 or 1 has no variance of its own to compare the error with.
        trials = (
            min(most_trials, (variance if variance > 1e-12 else error) / error**2) if error > 1e-12 else most_trials
        )
        padded = trials + self.reach**2
        centre = (value * trials + self.reach**2 / 2) / padded
        half = self.reach * np.sqrt(centre * (1 - centre) / padded)
        return Estimate(value, max(0.0, float(centre - half)), min(1.0, float(centre + half)))
