"""Opening ensembles of format 1, which hold rows and scores rather than fits.

The combiner is fitted again from the stored scores, and the members from the stored rows. A member is frozen if it
then gives all its stored scores. Otherwise it is fitted as the first release fitted it, which differs in how equally
near rows are picked and in the rounding of kde.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gpuens.combining.combiner import SUPERVISED
from gpuens.combining.freezing import Frozen, freeze, freeze_head
from gpuens.data.matrix import ScoreMatrix
from gpuens.data.split import Sample
from gpuens.detectors.members import Description, Member, Members, refit
from gpuens.detectors.specs import Detector, detector_class
from gpuens.files import PathLike
from gpuens.model_file import ModelFile, damage_in
from gpuens.models.model import KIND, Calibration, Model
from gpuens.notices import log
from gpuens.predictor import Source

_MOST_LEVELS = 16  # the first release searched a ball tree where no feature had more values


def migrate(file: ModelFile, path: PathLike) -> Model:
    """Return the model in a `file` of format 1. Saving it writes the current format, without the labelled rows."""
    with damage_in(path, KIND):
        settings, arrays = file.settings, file.arrays
        matrix = ScoreMatrix(arrays["scores"], arrays["labels"], arrays.get("reference"), settings["members"])
        seed, threshold, members = int(settings["seed"]), float(settings["threshold"]), None
        frozen = _freeze(matrix, settings["procedure"], seed)
        if "detectors" in settings:
            detectors = [replace(Description(**text).detector(), train_rows="all") for text in settings["detectors"]]
            members, found = _members(detectors, arrays, matrix, seed)
            if not _agree(found, matrix).all():
                log.warning(
                    f"{path} was saved with other libraries, and its detectors do not repeat their earlier scores. "
                    "The combiner and the threshold are fitted to the new ones. Save it again to freeze it for good."
                )
                flagged = np.mean(frozen.scores > threshold)
                frozen = _freeze(found, settings["procedure"], seed)
                threshold = float(np.quantile(frozen.scores, 1 - flagged))
    contamination = np.mean(frozen.scores[matrix.labels == 0] > threshold)
    calibration = Calibration(np.sort(frozen.scores), float(contamination))
    return Model(file.preparation, Source(), threshold, frozen.combiner, calibration, members)


def _freeze(matrix: ScoreMatrix, procedure: str, seed: int) -> Frozen:
    if procedure == SUPERVISED:
        return freeze_head(matrix, rows_per_centre=1)
    return freeze(matrix, procedure, seed, order=np.arange(len(matrix.names)))


def _members(
    detectors: list[Detector], arrays: Mapping[str, np.ndarray], stored: ScoreMatrix, seed: int
) -> tuple[Members, ScoreMatrix]:
    """Fit the members, and return them with what they make of the stored rows."""
    train, reference = arrays["rows/train"], arrays["rows/reference"]
    sample = Sample(train, (arrays.get("rows/test", train), reference))
    fitted: dict[str, Member] = {}
    scores, known = stored.scores.copy(), stored.reference.copy()

    def fit(some: list[Detector]) -> ScoreMatrix:
        members, columns = refit(some, sample, seed)
        fitted.update(zip(members.names, members.members, strict=True))
        at = [stored.names.index(name) for name in members.names]
        scores[:, at] = columns.scores[0] if "rows/test" in arrays else np.vstack(columns.scores)
        known[:, at] = columns.scores[1]
        return ScoreMatrix(scores, stored.labels, known, stored.names)

    found = fit(detectors)
    if differing := [d for d, same in zip(detectors, _agree(found, stored), strict=True) if d.freezes and not same]:
        found = fit([_as_released(detector, train) for detector in differing])
    return Members(tuple(fitted[name] for name in stored.names)), found


def _agree(found: ScoreMatrix, stored: ScoreMatrix) -> np.ndarray:
    """Say for each member whether it gives the reference rows their stored scores, allowing for float32 rounding."""
    spread = np.subtract(*np.percentile(stored.reference, [90, 10], axis=0))
    return np.isclose(found.reference, stored.reference, rtol=1e-6, atol=1e-5 * spread).all(axis=0)


def _as_released(detector: Detector, train: np.ndarray) -> Detector:
    if not detector.entry.neighbours:
        return replace(detector, as_published=not detector.entry.unsteady_in_pyod and detector.kind != "inne")
    model = detector_class(detector.kind)(**detector.params)
    if getattr(model, "algorithm", "auto") == "auto":
        rows, features = train.shape
        if all(len(np.unique(values)) <= _MOST_LEVELS for values in train.T):
            model.algorithm = "ball_tree"
        else:  # what scikit-learn's "auto" picks
            model.algorithm = "brute" if features > 15 or model.n_neighbors >= rows // 2 else "kd_tree"
    return replace(detector, model=model)
