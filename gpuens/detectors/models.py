"""Building and fitting one detector reproducibly, in whichever process calls."""

import contextlib
import copy
import inspect
import random
import sys
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from gpuens.detectors.specs import Detector, pyod_class


def build(detector: Detector, n_features: int, seed: int) -> Any:
    """Return a new unfitted model. A `random_state` that the user left open becomes `seed`."""
    if not detector.kind:
        model = copy.deepcopy(detector.model)
        if getattr(model, "random_state", 0) is None:
            model.random_state = seed
            if isinstance(getattr(model, "random_state_", None), np.random.RandomState):  # LMDD's constructor made it
                model.random_state_ = np.random.RandomState(seed)
        return model
    kind = pyod_class(detector.kind)
    # On a GPU, the neural detectors' scores would depend on the machine.
    ours = {"random_state": seed, "n_features": n_features, "device": "cpu", "verbose": 0}
    accepted = inspect.signature(kind).parameters
    return kind(**{name: value for name, value in ours.items() if name in accepted} | copy.deepcopy(detector.params))


def seed_globals(seed: int) -> None:
    """Seed Python's, NumPy's and (if loaded) PyTorch's global generators, for models that take no seed."""
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def cache_compiled_code() -> None:
    """Let Numba keep the functions of the PyOD modules loaded so far on disk: compiling takes longer than most fits."""
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("pyod.")]
    for function in (value for module in modules for value in vars(module).values() if isinstance(value, Dispatcher)):
        if not function.signatures:
            with contextlib.suppress(RuntimeError):  # no folder is writable
                function.enable_caching()


def lower_is_anomalous(model: Any) -> bool:
    """Say whether `model` is a scikit-learn outlier detector, or a pipeline ending in one: those score inliers high."""
    if "sklearn" not in sys.modules:
        return False
    from sklearn.base import OutlierMixin
    from sklearn.pipeline import Pipeline

    last = model[-1] if isinstance(model, Pipeline) else model
    return isinstance(last, OutlierMixin) and last.decision_function.__module__.startswith("sklearn.")


def anomaly_scores(model: Any, rows: np.ndarray) -> np.ndarray:
    """Return a fitted model's float64 score for each row; higher is more anomalous."""
    scores = np.asarray(model.decision_function(rows), dtype=np.float64)
    if scores.shape not in ((len(rows),), (len(rows), 1)):
        raise ValueError(f"decision_function gave shape {scores.shape} for {len(rows):,} rows")
    return -scores.ravel() if lower_is_anomalous(model) else scores.ravel()
