"""Fitting a PyOD detector, or the scikit-learn estimator inside it, and keeping only the arrays that scoring needs.

Each function takes the unfitted PyOD object, which holds the parameters. PyOD's own fit also scores the training rows,
often at more cost than all the rest, so that step is left out wherever it is dear.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy.stats import skew
from sklearn import ensemble, mixture, neighbors, svm

from gpuens.detectors.frozen import by_centres, by_histograms, by_kernels, by_neighbours
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.detectors.frozen.networks import Layer, Network
from gpuens.detectors.frozen.search import Neighbours, Search
from gpuens.detectors.frozen.trees import IsolationForest, Tree, Trees
from gpuens.detectors.workbench import Workbench
from gpuens.errors import GpuensError


def freeze(kind: str, model: Any, train: np.ndarray, bench: Workbench) -> Fitted:
    """Fit the unfitted `model`, whose name in the catalogue is `kind`."""
    if kind in _BY_NEIGHBOURS:
        return _BY_NEIGHBOURS[kind](model, bench.search(model, train), bench)
    return _OTHERS[kind](model, train.copy())


def _neighbour_count(model: Any) -> int:
    if not (isinstance(model.n_neighbors, int | np.integer) and model.n_neighbors > 0):
        raise GpuensError(f"n_neighbors must be a whole number above 0, not {model.n_neighbors!r}")
    return int(model.n_neighbors)


def _own(model: Any, search: Search, bench: Workbench) -> Neighbours:
    return bench.own_neighbours(search, min(_neighbour_count(model), len(search.rows) - 1))


def _knn(model: Any, search: Search, bench: Workbench) -> Fitted:
    if (k := _neighbour_count(model)) >= len(search.rows):
        raise GpuensError(f"it needs over {k:,} training rows, and there are {len(search.rows):,}")
    if model.method not in ("largest", "mean", "median"):
        raise GpuensError(f"method must be largest, mean or median, not {model.method!r}")
    return by_neighbours.Knn(search, k, model.method)


def _sod(model: Any, search: Search, bench: Workbench) -> Fitted:
    own = _own(model, search, bench)
    return by_neighbours.Sod(search, own.k, own.positions, min(model.ref_set, own.k), model.alpha)


_BY_NEIGHBOURS: dict[str, Callable[[Any, Search, Workbench], Fitted]] = {
    "knn": _knn,
    "sod": _sod,
    "lof": lambda model, search, bench: by_neighbours.Lof.of(search, _own(model, search, bench)),
    "abod": lambda model, search, bench: by_neighbours.Abod.of(search, _own(model, search, bench)),
    "cof": lambda model, search, bench: by_neighbours.Cof.of(search, _own(model, search, bench)),
}


def _inner(estimator: type, model: Any, **changes: Any) -> Any:
    """Return the scikit-learn estimator that `model` would make."""
    shared = {name: getattr(model, name) for name in estimator().get_params() if hasattr(model, name)}
    return estimator(**shared | changes)


def _no_scores(rows: np.ndarray) -> np.ndarray:
    return np.zeros(len(rows))


def _kde(model: Any, train: np.ndarray) -> Fitted:
    rows, features = train.shape
    bandwidth = neighbors.KernelDensity(bandwidth=model.bandwidth, leaf_size=rows).fit(train).bandwidth_
    offset = np.log(rows) + features / 2 * np.log(2 * np.pi * bandwidth**2)
    return by_kernels.Kde(train, np.ones(rows), 0.5 / bandwidth**2, float(offset))


def _ocsvm(model: Any, train: np.ndarray) -> Fitted:
    machine = _inner(svm.OneClassSVM, model).fit(train)
    features = train.shape[1]
    rate = {"auto": 1 / features, "scale": 1 / (features * train.var())}.get(model.gamma, model.gamma)
    return by_kernels.OneClassSvm(
        machine.support_vectors_, machine.dual_coef_[0], float(rate), float(machine.offset_[0])
    )


def _gmm(model: Any, train: np.ndarray) -> Fitted:
    start = {"init_params": "random"} if model.n_components == 1 else {}  # one component needs no k-means
    found = _inner(mixture.GaussianMixture, model, **start).fit(train)
    (components, features), roots = found.means_.shape, found.precisions_cholesky_
    if model.covariance_type in ("diag", "spherical"):
        roots = roots.reshape(components, -1, 1) * np.eye(features)
    factors = np.broadcast_to(roots, (components, features, features)).copy()
    log_determinants = np.log(factors.diagonal(axis1=1, axis2=2)).sum(axis=1)
    offsets = np.log(found.weights_) + log_determinants - features / 2 * np.log(2 * np.pi)
    return by_centres.Gaussians(found.means_, factors, offsets)


def _mcd(model: Any, train: np.ndarray) -> Fitted:
    found = model.fit(train).detector_
    variances, axes = np.linalg.eigh(found.get_precision())
    return by_centres.Gaussians(found.location_[None], (axes * np.sqrt(2 * variances.clip(0)))[None], np.zeros(1))


def _standardising(scaler: Any, features: int) -> tuple[np.ndarray, np.ndarray]:
    return (np.zeros(features), np.ones(features)) if scaler is None else (scaler.mean_, scaler.scale_)


def _pca(model: Any, train: np.ndarray) -> Fitted:
    model.fit(train)
    shift, scale = _standardising(getattr(model, "scaler_", None), train.shape[1])
    return by_centres.Pca(model.selected_components_, model.selected_w_components_, shift, scale)


def _cblof(model: Any, train: np.ndarray) -> Fitted:
    try:
        large = model.fit(train).large_cluster_labels_
    except ValueError:
        if not hasattr(model, "cluster_centers_"):
            raise
        large = np.arange(model.n_clusters_)  # PyOD gives up where no cluster is small
    if not model.use_weights:  # a small cluster then plays no part, and its centre may be a single row
        return by_centres.Cblof(model.cluster_centers_[large], len(large), np.ones(len(large)))
    order = np.r_[large, np.setdiff1d(np.arange(model.n_clusters_), large)]
    return by_centres.Cblof(model.cluster_centers_[order], len(large), model.cluster_sizes_[order].astype(float))


def _inne(model: Any, train: np.ndarray) -> Fitted:
    model._score_samples = _no_scores
    model.fit(train)
    centres, squared_radii = model._centroids, model._centroids_radius
    # A training row lies on each sphere's surface. It counts as inside, which PyOD leaves to rounding.
    squared_radii = squared_radii + 1e-11 * (squared_radii + np.square(centres).sum(axis=2))
    smallest_first = np.arange(len(centres))[:, None], squared_radii.argsort(axis=1, kind="stable")
    rows = centres[smallest_first].reshape(-1, train.shape[1])
    return by_centres.Inne(rows, squared_radii[smallest_first], model._ratio[smallest_first])


def _histograms(edges: Sequence[np.ndarray], steps: Sequence[np.ndarray], projections: np.ndarray | None) -> Fitted:
    most = max(map(len, edges))
    padded_edges = np.array([np.pad(part, (0, most - len(part)), constant_values=np.inf) for part in edges])
    padded_steps = np.array([np.pad(part, (0, most + 1 - len(part))) for part in steps])
    return by_histograms.Histograms(padded_edges, padded_steps, projections)


def _hbos(model: Any, train: np.ndarray) -> Fitted:
    """Just outside its range a feature scores as in its outer bin, and further out as in its emptiest."""
    model.fit(train)
    by_feature = (part if isinstance(part, list) else part.T for part in (model.bin_edges_, model.hist_))
    edges, steps = [], []
    for limits, density in zip(*by_feature, strict=True):
        low = limits[0] - model.tol * (limits[1] - limits[0])
        high = limits[-1] + model.tol * (limits[-1] - limits[-2])
        surprise = -np.log2(density + model.alpha)
        edges.append(np.r_[np.nextafter(low, -np.inf), limits[1:-1], high])
        steps.append(np.r_[surprise.max(), surprise, surprise.max()])
    return _histograms(edges, steps, None)


def _loda(model: Any, train: np.ndarray) -> Fitted:
    model.fit(train)
    edges = [np.nextafter(limits[1:-1], -np.inf) for limits in model.limits_]  # its bins are closed on the left
    steps = [-np.log(shares) / model.n_random_cuts**2 for shares in model.histograms_]
    return _histograms(edges, steps, model.projections_.T.copy())


def _tails(train: np.ndarray, averaged: bool) -> Fitted:
    return by_histograms.Tails(np.sort(train.T.copy()), np.sign(np.nan_to_num(skew(train, axis=0))), averaged)


def scikit_tree(tree: Any, values: np.ndarray, features: np.ndarray | None = None) -> Tree:
    """Return a fitted estimator's ``tree_`` with a value for each node. `features` are those that it was shown."""
    is_leaf, feature = tree.children_left < 0, tree.feature.clip(0)
    feature = feature if features is None else features[feature]
    return Tree(is_leaf, feature, tree.threshold, tree.children_left, tree.children_right, values)


def _expected_path(rows: np.ndarray) -> np.ndarray:
    harmonic = np.log(np.maximum(rows - 1, 1)) + np.euler_gamma
    return np.where(rows > 2, 2 * harmonic - 2 * (rows - 1) / rows, rows - 1)


def _iforest(model: Any, train: np.ndarray) -> Fitted:
    forest = _inner(ensemble.IsolationForest, model, contamination="auto").fit(train)
    unit, trees = len(forest.estimators_) * _expected_path(np.array(forest.max_samples_)), []
    for estimator, features in zip(forest.estimators_, forest.estimators_features_, strict=True):
        tree = estimator.tree_
        paths = tree.compute_node_depths() - 1 + _expected_path(tree.n_node_samples)
        trees.append(scikit_tree(tree, paths / unit, features if len(features) < train.shape[1] else None))
    joined = Trees.of(trees, train.shape[1])
    scores = IsolationForest(joined, 0.0).scores(Batch(train))
    return IsolationForest(joined, -float(np.quantile(scores, 1 - model.contamination)))


def _layers(*modules: Any) -> tuple[Layer, ...]:
    """Flatten PyTorch modules, as they act when they are not training."""

    def numbers(tensor: Any) -> np.ndarray:
        return tensor.detach().cpu().double().numpy()

    steps, layers = list(modules), list[Layer]()
    while steps:
        module = steps.pop(0)
        match type(module).__name__:
            case "Sequential":
                steps[:0] = module
            case "LinearBlock":
                steps[:0] = [getattr(module, part) for part in ("linear", "bn", "activation") if hasattr(module, part)]
            case "Linear":
                bias = np.zeros(module.out_features) if module.bias is None else numbers(module.bias)
                layers.append(Layer(numbers(module.weight).T.copy(), bias))
            case "BatchNorm1d":
                gain = numbers(module.weight) / np.sqrt(numbers(module.running_var) + module.eps)
                bias = (layers[-1].bias - numbers(module.running_mean)) * gain + numbers(module.bias)
                layers[-1] = Layer(layers[-1].weights * gain, bias)
            case "Dropout":
                pass
            case activation:
                layers[-1] = Layer(layers[-1].weights, layers[-1].bias, activation)
    return tuple(layers)


def _reconstruction(model: Any, train: np.ndarray, *parts: str) -> Fitted:
    model.decision_function = _no_scores
    model.fit(train)
    shift, scale = (model.X_mean, model.X_std + 1e-8) if model.preprocessing else _standardising(None, train.shape[1])
    return Network(shift, scale, _layers(*(getattr(model.model, part) for part in parts)))


def _deepsvdd(model: Any, train: np.ndarray) -> Fitted:
    model.fit(train)
    shift, scale = _standardising(getattr(model, "scaler_", None), train.shape[1])
    return Network(shift, scale, _layers(model.model_.model), model.c_.double().numpy())


_OTHERS: dict[str, Callable[[Any, np.ndarray], Fitted]] = {
    "kde": _kde,
    "ocsvm": _ocsvm,
    "gmm": _gmm,
    "mcd": _mcd,
    "pca": _pca,
    "cblof": _cblof,
    "inne": _inne,
    "hbos": _hbos,
    "loda": _loda,
    "ecod": lambda model, train: _tails(train, averaged=False),
    "copod": lambda model, train: _tails(train, averaged=True),
    "iforest": _iforest,
    "deepsvdd": _deepsvdd,
    "autoencoder": lambda model, train: _reconstruction(model, train, "encoder", "decoder"),
    # PyOD decodes a random point near the latent mean, so that a row's score changes from call to call.
    "vae": lambda model, train: _reconstruction(model, train, "encoder", "encoder_mu", "decoder"),
}
