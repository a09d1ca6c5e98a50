"""The `exemplar` combiner, written as any user's combiner would be."""

import threading
import warnings

import numpy as np

_MOST_REFERENCE_ROWS = 5000
_one_at_a_time = threading.Lock()  # a fit takes up to 1 GB, and warning filters are not thread-safe


def exemplar(scores: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return each row's distance to the nearest affinity-propagation exemplar of the reference rows.

    If no exemplar emerges, the reference's mean stands in.
    """
    from scipy.spatial.distance import cdist
    from sklearn.cluster import AffinityPropagation

    if len(reference) > _MOST_REFERENCE_ROWS:
        raise ValueError(f"it takes at most {_MOST_REFERENCE_ROWS:,} reference rows, not {len(reference):,}")
    with _one_at_a_time, warnings.catch_warnings(action="ignore"):
        centres = AffinityPropagation(random_state=0).fit(reference).cluster_centers_
    return cdist(scores, centres if len(centres) else reference.mean(axis=0, keepdims=True)).min(axis=1)
