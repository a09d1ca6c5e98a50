"""Building one unfitted detector reproducibly. This changes global state, so it belongs in a worker."""

import copy
import inspect
import random
import sys
from typing import Any

import numpy as np
from numba.core.dispatcher import Dispatcher

from gpuens.detectors.specs import Detector, detector_class
from gpuens.jit_cache import keep_on_disk


def build(detector: Detector, n_features: int, seed: int) -> Any:
    """Return a new unfitted model. A `random_state` that the user left open becomes `seed`."""
    if detector.model is not None:
        model = copy.deepcopy(detector.model)
        if getattr(model, "random_state", 0) is None:
            model.random_state = seed
            if isinstance(getattr(model, "random_state_", None), np.random.RandomState):  # LMDD's constructor made it
                model.random_state_ = np.random.RandomState(seed)
        return model
    kind = detector_class(detector.kind)
    # On a GPU, the neural detectors' scores would depend on the machine.
    ours = {"random_state": seed, "n_features": n_features, "device": "cpu", "verbose": 0}
    accepted = inspect.signature(kind).parameters
    given = copy.deepcopy(detector.model_params)
    return kind(**{name: value for name, value in ours.items() if name in accepted} | given)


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
            keep_on_disk(function)
