"""Choose the presets `clean` and `contaminated`: score a pool on yano's data sets, and run `recommend`.

    gpuens fetch all -o yano
    python scripts/make_presets.py yano preset-scores

The matrices are kept in the second folder, and a rerun scores only those that are missing. The exit status is 1 if an
answer differs from the preset in gpuens/detectors/catalogue.py.
"""

import argparse
import logging
import re
import sys
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np

import gpuens
from gpuens.data.split import Split
from gpuens.data.table import Table
from gpuens.detectors.catalogue import RECIPES
from gpuens.selection.recommendation import Recommendation

ROWS, MOST_FEATURES, FEWEST_NORMALS, VARIANTS = 2000, 300, 50, 3
FEWEST_ANOMALIES, MOST_ANOMALOUS = 20, 0.4
MAX_SIZE = 3

_SCALED, _RESCALED = "view=none/minmax/robust", "view=standard/minmax/robust"
_WHITENED = "whitened/minmax-whitened/robust-whitened"
POOLS = {
    "clean": f"gp:{_SCALED}/{_WHITENED},anne:{_SCALED}/{_WHITENED},anne:p=1:{_SCALED},"
    f"knn:method=mean:{_SCALED},lof:view=none/whitened/minmax-whitened,gmm:view=none/robust,kde,iforest,ecod",
    # This one is the default for tables of any length, so none of its detectors may search for neighbours.
    "contaminated": f"anne:size=8/16:{_RESCALED}/{_WHITENED}:trim=0.2,anne:{_RESCALED},"
    f"anne:p=1:{_RESCALED}:trim=0/0.1/0.2,gmm:view=standard/robust:trim=0.2,iforest,ecod",
}

# A data set's source is the first word of its name, except for these. They are model-labelled, from the names.
_SOURCES = {
    "thyroid": ("thyriod", "annthyroid"),
    "wisconsin": ("breastw", "wbc", "wdbc", "wpbc"),
    "diabetes": ("pima",),
    "kdd99": ("http", "smtp"),
    "nasa": ("kc", "pc"),
    "magic": ("magictelescope",),
    "pageblocks": ("page",),
    "satellite": ("satimage", "landsat"),
    "spambase": ("modspambase",),
}


def source_of(name: str) -> str:
    word = re.split("[^a-z]", name.lower())[0]
    return next((source for source, words in _SOURCES.items() if word in words), word)


def chosen_tables(folder: Path) -> Iterator[Table]:
    """Yield, of each source, the few variants with the rarest anomalies."""
    by_source: dict[str, list[tuple[float, Path]]] = {}
    for path in sorted(folder.glob("*.npz")):
        with np.load(path) as file:
            if (file["y"] == 0).sum() >= FEWEST_NORMALS and file["x"].shape[1] <= MOST_FEATURES:
                by_source.setdefault(source_of(path.stem), []).append((file["y"].mean(), path))
    for variants in by_source.values():
        yield from (gpuens.read_table(path) for _, path in sorted(variants)[:VARIANTS])


def split_for(preset: str, table: Table) -> Split:
    """Cut a table to about `ROWS` rows. The training rows are also the reference, as they are in `Ensemble`."""
    random = np.random.default_rng(0)
    normal, anomalies = (random.permutation(np.flatnonzero(table.labels == label)) for label in (0, 1))
    if preset == "clean":
        train, test = np.array_split(normal[:ROWS], 2)
        tested = table.take(np.r_[test, anomalies[: ROWS // 4]])
        return gpuens.read_split(tested, train=table.take(train), protocol="contaminated")
    if table.labels.mean() > MOST_ANOMALOUS:  # one class against all others: keep a tenth anomalous
        anomalies = anomalies[: len(normal) // 9]
    share = min(1, ROWS / (len(normal) + len(anomalies)))
    rows = np.r_[normal[: int(share * len(normal))], anomalies[: max(FEWEST_ANOMALIES, int(share * len(anomalies)))]]
    return gpuens.read_split(table.take(rows), protocol="transductive")


def score_pool(preset: str, data: Path, scores: Path, jobs: int | None) -> None:
    (scores / preset).mkdir(parents=True, exist_ok=True)
    with gpuens.Scorer(POOLS[preset], jobs=jobs, cache=False) as scorer:
        for table in chosen_tables(data):
            if not (path := scores / preset / f"{table.name}.npz").exists():
                gpuens.save_scores(scorer.score(split_for(preset, table)), path)


def choose(preset: str, scores: Path, jobs: int | None, without: Collection[str] = ()) -> Recommendation:
    """Recommend from the matrices of all sources but those `without`."""
    paths = [path for path in sorted((scores / preset).glob("*.npz")) if source_of(path.stem) not in without]
    matrices = [gpuens.load_scores(path) for path in paths]
    for matrix in matrices:
        matrix.seconds = None  # they differ from run to run. Without them the cost is the size, and the answer repeats
    sources = {matrix.name: source_of(matrix.name) for matrix in matrices}
    return gpuens.recommend(matrices, max_size=MAX_SIZE, sources=sources, jobs=jobs)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of yano's files")
    parser.add_argument("scores", type=Path, help="a folder for the score matrices")
    parser.add_argument("--jobs", type=int)
    arguments = parser.parse_args()
    logging.getLogger("gpuens").setLevel(logging.ERROR)
    differing = 0
    for preset, recipe in RECIPES.items():
        score_pool(preset, arguments.data, arguments.scores, arguments.jobs)
        found = choose(preset, arguments.scores, arguments.jobs)
        verdict = "That is the preset." if found.recipe == recipe else f"The preset differs: {recipe}"
        print(f"# {preset}\n\n{found}\n{verdict}\n", flush=True)
        differing += found.recipe != recipe
    return int(differing > 0)


if __name__ == "__main__":
    sys.exit(main())
