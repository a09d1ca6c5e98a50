"""Whether two studies hold the same results, as they must however their work was cut, ordered or placed."""

from collections.abc import Iterator

import numpy as np

from gpuens.study.dataset import Dataset
from gpuens.study.study import Study

TOLERANCE = 1e-12
_SUMS = ("measures", "detector_auc", "pair_auc")


def differences(ours: Study, theirs: Study) -> list[str]:
    """Name what differs. Counts, best subsets and single AUCs must be identical, and sums within `TOLERANCE`."""
    found = ours.settings.differences(theirs.settings)
    found += [f"only one has {name}" for name in sorted(set(ours.procedures) ^ set(theirs.procedures))]
    names = [{dataset.name for dataset in study.datasets} for study in (ours, theirs)]
    found += [f"only one has {name}" for name in sorted(names[0] ^ names[1])]
    if found:
        return found
    keep = ours.settings.keep_auc
    return [f"{d.name}: {what}" for d in ours.datasets for what in _differing(d, theirs[d.name], keep)]


def _differing(ours: Dataset, theirs: Dataset, keep: bool) -> Iterator[str]:
    if ours.digest != theirs.digest or ours.done != theirs.done:
        yield "the scores" if ours.digest != theirs.digest else "the subsets that are finished"
        return
    others = theirs.summaries
    for procedure, summary in ours.summaries.items():
        for name, values in vars(summary).items():
            other = getattr(others[procedure], name)
            # Gains and losses can cancel to nothing, so a sum of measures counts as at least 1 per subset.
            scale = np.maximum(abs(values), summary.subsets[:, None]) if name == "measures" else values
            if not (
                (abs(values - other) <= TOLERANCE * scale).all()
                if name in _SUMS
                else np.array_equal(values, other, equal_nan=True)
            ):
                yield f"{name} of {procedure}"
        if keep and not np.array_equal(ours.auc(procedure), theirs.auc(procedure), equal_nan=True):
            yield f"the single values of {procedure}"
