"""Every detector that can be named, what gpuens knows about it, and the presets. Nothing here imports PyOD."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from gpuens.errors import InputError

VIEWS = ("standard", "minmax", "robust", "whitened", "minmax-whitened", "robust-whitened")
MOST_TRIMMED = 0.5

_FEATURES_AT_FULL_SAMPLE = 100


@dataclass(frozen=True)
class Entry:
    """One of PyOD's detectors, or of `detectors.own`.

    Attributes
    ----------
    module : str
        Its module in ``pyod.models``; empty for one that gpuens adds.
    price : int
        Its rough cost, from 1 to 4. Unlike measured seconds, it is the same in every run.
    frozen : bool
        Whether its fit becomes plain arrays, provided that its parameters are among `frozen_with`.
    holds_rows : bool
        Whether those arrays contain training rows.
    neighbours : int
        How many nearest neighbours it looks up by default. Detectors that do so share one search.
    fair_to_own_rows : bool
        Whether, frozen, it scores a training row much as it would a new one, so that no reference need be held back.
    most_rows : int or None
        The size of the sample that it trains on in a larger table, because its cost grows too fast.
    set_based : bool
        Whether it scores a set of rows against itself, so that it cannot judge one new row.
    unsteady_in_pyod : bool
        Whether stock PyOD's score of a row changes with the batch or the call.
    needs : str
        A package that PyOD does not install.
    """

    module: str
    price: int = 1
    frozen: bool = False
    frozen_with: Mapping[str, tuple[Any, ...]] = field(default_factory=dict)
    holds_rows: bool = False
    neighbours: int = 0
    fair_to_own_rows: bool = False
    most_rows: int | None = None
    set_based: bool = False
    unsteady_in_pyod: bool = False
    needs: str = ""

    def sample_size(self, features: int) -> int | None:
        """Return `most_rows`; fewer on wide tables, so that the cost of comparing all pairs stays level."""
        return self.most_rows and int(self.most_rows * min(1, math.sqrt(_FEATURES_AT_FULL_SAMPLE / features)))


def _by_rows(module: str, **facts: Any) -> Entry:
    return Entry(module, frozen=True, holds_rows=True, fair_to_own_rows=True, **facts)


def _by_neighbours(module: str, neighbours: int, **facts: Any) -> Entry:
    return _by_rows(module, neighbours=neighbours, most_rows=40_000, **facts)


def _by_kernels(module: str, **frozen_with: tuple[Any, ...]) -> Entry:
    return Entry(module, 2, frozen=True, frozen_with=frozen_with, holds_rows=True, most_rows=10_000)


def _neural(module: str, most_rows: int, **facts: Any) -> Entry:
    return Entry(module, 3, frozen=True, most_rows=most_rows, needs="torch", **facts)


_RECOMMENDED = {  # by the paper, in its order
    "abod": _by_neighbours("abod", 5, frozen_with={"method": ("fast",)}),
    "inne": Entry("inne", frozen=True, holds_rows=True),
    "gmm": Entry("gmm", frozen=True),
    "sod": _by_neighbours("sod", 20, unsteady_in_pyod=True),
    "deepsvdd": _neural("deep_svdd", 4_000),
    "ocsvm": _by_kernels("ocsvm", kernel=("rbf",)),
    "hbos": Entry("hbos", frozen=True),
    "lof": _by_neighbours("lof", 20),
    "knn": _by_neighbours("knn", 5),
    "iforest": Entry("iforest", frozen=True),
    "cblof": Entry("cblof", frozen=True, frozen_with={"clustering_estimator": (None,)}),
    "autoencoder": _neural("auto_encoder", 10_000),
}
_ALSO_STUDIED = {
    "pca": Entry("pca", frozen=True),
    "kde": _by_kernels("kde", metric=("minkowski", "euclidean"), metric_params=(None,)),
    "vae": _neural("vae", 5_000, unsteady_in_pyod=True),
    "loda": Entry("loda", frozen=True),
    "cof": _by_neighbours("cof", 20, unsteady_in_pyod=True),
    "copod": _by_rows("copod", unsteady_in_pyod=True),
    "ecod": _by_rows("ecod", unsteady_in_pyod=True),
    "lmdd": Entry("lmdd", 4, set_based=True, unsteady_in_pyod=True),
    "anogan": Entry("anogan", 4, unsteady_in_pyod=True, needs="torch"),
}
_OTHERS = {
    "mcd": Entry("mcd", 2, frozen=True),
    **{name: Entry(name, 2) for name in ("cd", "hdbscan", "kpca", "mad", "qmcd", "rgraph", "rod", "sampling")},
    **{name: Entry(name, 4, set_based=True) for name in ("loci", "sos")},
    **{name: Entry(name, 4, needs="torch") for name in ("ae1svm", "alad", "dif", "lunar")},
    "mogaal": Entry("mo_gaal", 4, needs="torch"),
    "sogaal": Entry("so_gaal", 4, needs="torch"),
    "featurebagging": Entry("feature_bagging", 3, needs="combo"),
    "suod": Entry("suod", 3, needs="suod"),
}
ADDED = {name: _by_rows("", most_rows=40_000) for name in ("anne", "gp")}
CATALOGUE = _RECOMMENDED | _ALSO_STUDIED | _OTHERS | ADDED

#: What `recommend` answers in scripts/make_presets.py, for training rows without anomalies and with them.
RECIPES = {
    "clean": "ecod+gp:view=minmax+gp:view=robust-whitened@mean:zscore",
    "contaminated": "anne:p=1:view=minmax+anne:size=8:view=robust-whitened:trim=0.2@max:zscore",
}

_STUDIED = _RECOMMENDED | _ALSO_STUDIED
PRESETS = {
    "default": tuple(name for name, entry in _STUDIED.items() if entry.frozen),
    "all": tuple(_STUDIED),
    "paper": tuple(_RECOMMENDED),
    "classical": tuple(name for name, entry in _STUDIED.items() if entry.frozen and not entry.needs),
    "quick": ("inne", "gmm", "ocsvm", "hbos", "lof", "knn", "iforest", "cblof", "pca", "kde", "loda", "ecod"),
    **{name: tuple(recipe.partition("@")[0].split("+")) for name, recipe in RECIPES.items()},
}

registered: dict[str, Callable[..., Any]] = {}


def register_detector(name: str, factory: Callable[..., Any]) -> None:
    """Let ``detectors=`` and ``-d`` name a detector of your own.

    ``factory()`` returns a new object with ``fit(X)`` and ``decision_function(X)``, higher meaning more anomalous. A
    class will do. Parameters, as in ``NAME:depth=3/5``, reach it as keyword arguments.
    """
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise InputError(f"The name {name!r} must be lower-case letters, digits and _, starting with a letter.")
    if name.replace("_", "") in CATALOGUE.keys() | PRESETS:
        raise InputError(f"The name {name!r} is built in. Choose another.")
    if not callable(factory):
        raise InputError(f"Register {name!r} with a class or a function that makes the detector, not with an object.")
    registered[name] = factory


def kind_of(name: str) -> str:
    """Return the detector that a column's name stands for: ``knn`` for ``KNN:n_neighbors=5``."""
    return re.sub(r"[\W_]", "", name.partition(":")[0].casefold())
