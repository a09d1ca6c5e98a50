"""What a detector adds: the pool, and the pool's best small subset, with the detector and without it.

That is not the same as being good. A copy of the best detector is better than the average member, and adds nothing.
"""

from collections.abc import Mapping, Sequence
from itertools import combinations
from math import comb

import numpy as np
import pandas as pd

from gpuens.analysis.bootstrap import Bootstrap
from gpuens.analysis.ensembles import NamedEnsemble
from gpuens.analysis.metrics import chance, measure
from gpuens.analysis.ranks import DECIMALS
from gpuens.data.grouping import Grouping
from gpuens.data.matrix import ScoreMatrix
from gpuens.engine.problem import MOST_DETECTORS
from gpuens.errors import InputError
from gpuens.notices import progress

SMALL = 3
_MOST_SMALL_SUBSETS = 50_000


def summarise(cells: pd.DataFrame, bootstrap: Bootstrap) -> pd.DataFrame:
    """Average added values, and say which detectors add something.

    Parameters
    ----------
    cells : DataFrame
        Indexed by ``dataset``, ``detector`` and any further keys. Its columns are ``alone``, ``pool_with`` and
        ``pool_without``, and may be ``small_with`` and ``small_without``.

    Returns
    -------
    DataFrame by key, the highest ``pool_gain`` first. ``adds`` is true where a gain's interval lies above zero, unless
    the detector has a ``twin``: another with the same value alone on every matrix. All that a twin can do is to double
    the other's weight.
    """
    frame = bootstrap.average(cells["alone"], intervals=False).drop(columns=["low", "high"])
    for whole in ("pool", "small") if "small_with" in cells else ("pool",):
        having, lacking = cells[f"{whole}_with"], cells[f"{whole}_without"]
        for values in (having, lacking):
            frame[values.name] = bootstrap.average(values, intervals=False)[values.name]
        frame = frame.join(bootstrap.estimate((having - lacking).round(DECIMALS).rename(f"{whole}_gain")))
    has_interval = frame["pool_gain_low"].notna()
    twins = frame.index.get_level_values("detector").map(_twins(cells["alone"]))
    frame["twin"] = pd.Series(twins, frame.index).where(has_interval)
    gains = (frame.filter(like="_gain_low") > 0).any(axis=1)
    frame["adds"] = (gains & frame["twin"].isna()).astype("boolean").where(has_interval)
    frame["datasets"] = frame.pop("datasets")
    return frame.sort_values("pool_gain", ascending=False, kind="stable")


def _twins(alone: pd.Series) -> dict[str, str]:
    wide = alone.groupby(["dataset", "detector"], sort=False).first().unstack()
    twins = {}
    for name in wide:
        shared = wide[wide[name].notna()]
        same = shared.drop(columns=name).eq(shared[name], axis=0).all()
        if same.any():
            twins[name] = same.idxmax()
    return twins


def from_scores(
    matrices: Mapping[str, ScoreMatrix], pool: NamedEnsemble, grouping: Grouping, metric: str, seed: int
) -> pd.DataFrame:
    """Return the cells for `summarise`, of each member of `pool` on each matrix that has it."""
    subsets = _small_subsets(len(pool.members))
    small, parts = {}, {}
    with progress("Added value", len(matrices)) as advance:
        for name, matrix in matrices.items():
            if members := pool.within(matrix.names):
                parts[name], small[name] = _on_matrix(matrix.take(detectors=members), pool, subsets, metric, seed)
            advance(1)
    cells = pd.concat(parts, names=["dataset", "detector"])
    values = pd.DataFrame(np.array(list(small.values())), pd.Index(small, name="dataset"))
    picked = {}
    for position, detector in enumerate(pool.members):
        having = [name for name, part in parts.items() if detector in part.index]
        if len({grouping.sources[grouping.datasets[name]] for name in having}) > 1:
            picked[detector] = _held_out(values.loc[having], (subsets == position).any(axis=1), grouping)
    return cells.join(pd.concat(picked, names=["detector"]).swaplevel()) if picked else cells


def _small_subsets(width: int) -> np.ndarray:
    """Return the members' positions in each small subset, the empty one first. −1 fills a row."""
    sizes = [size for size in range(SMALL + 1) if size <= 1 or comb(width, size) <= _MOST_SMALL_SUBSETS]
    return np.array([(*some, *[-1] * (SMALL - size)) for size in sizes for some in combinations(range(width), size)])


def _on_matrix(
    matrix: ScoreMatrix, pool: NamedEnsemble, subsets: np.ndarray, metric: str, seed: int
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the pool's values with and without each detector, and the value of each small subset."""
    if len(matrix.names) > MOST_DETECTORS:
        raise InputError(f"{pool.label} has {len(matrix.names)} members; the limit is {MOST_DETECTORS}.")
    bit_of = {name: 1 << position for position, name in enumerate(matrix.names)}
    bits = np.array([*(bit_of.get(name, 0) for name in pool.members), 0], np.uint64)  # the last is for the filling
    everyone = sum(bit_of.values())
    large = np.array([everyone, *(everyone - bit for bit in bit_of.values())], np.uint64)
    values = _values(matrix, pool, np.concatenate([large, np.bitwise_or.reduce(bits[subsets], axis=1)]), metric, seed)
    columns = {
        "alone": [measure(scores, matrix.labels)[metric] for scores in matrix.scores.T],
        "pool_with": values[0],
        "pool_without": values[1 : len(large)],
    }
    return pd.DataFrame(columns, matrix.names), values[len(large) :]


def _values(matrix: ScoreMatrix, pool: NamedEnsemble, masks: np.ndarray, metric: str, seed: int) -> np.ndarray:
    """Evaluate masks that may recur or be empty."""
    from gpuens.engine.engine import evaluate

    assert pool.procedure
    distinct, positions = np.unique(masks, return_inverse=True)
    values = np.full(len(distinct), chance(metric, matrix.labels.mean()))
    filled = distinct > 0
    values[filled] = evaluate(matrix, pool.procedure.name, distinct[filled], "cpu", metric=metric, seed=seed)[0]
    return values[positions]


def _held_out(values: pd.DataFrame, holds_detector: Sequence[bool] | np.ndarray, grouping: Grouping) -> pd.DataFrame:
    """Return each matrix's value of the subset that is best on the other sources: of all, and of those without.

    Picked on the same labels, the best of more subsets could never be worse, and even noise would seem to add.
    """
    by_source = grouping.by_source(values)
    elsewhere = (by_source.to_numpy().sum(axis=0) - by_source.to_numpy()).round(DECIMALS)
    own_source = by_source.index.get_indexer(values.index.map(grouping.datasets).map(grouping.sources))
    candidates = {"small_with": elsewhere, "small_without": np.where(holds_detector, -np.inf, elsewhere)}
    rows = np.arange(len(values))
    columns = {name: values.to_numpy()[rows, sums.argmax(axis=1)[own_source]] for name, sums in candidates.items()}
    return pd.DataFrame(columns, values.index)
