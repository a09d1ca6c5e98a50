"""Writes the files in this folder. It must run under release 0.1.0 (commit 0d8ed72), with the deep extra."""

from pathlib import Path

import numpy as np
import pandas as pd

import gpuens

HERE = Path(__file__).parent
CLASSICAL = "all,-deepsvdd,-autoencoder,-vae,-anogan,-lmdd"
NEURAL = "deepsvdd:epochs=1,autoencoder:epoch_num=1,vae:epoch_num=1"


def table(random, rows):
    y = random.permutation(np.arange(rows) < rows / 5)
    frame = pd.DataFrame(random.normal(size=(rows, 3)) * np.where(y, 3, 1)[:, None], columns=["a", "b", "c"]).round(3)
    levels = pd.DataFrame(random.integers(3, size=(rows, 4)) + y[:, None], columns=["p", "q", "r", "s"])
    return frame.assign(site=random.choice(["north", "south"], rows), **levels), y


if __name__ == "__main__":
    random = np.random.default_rng(0)
    (known, y), (new, _) = table(random, 100), table(random, 30)
    mixed, levels = known[["a", "b", "c", "site"]], known[["p", "q", "r", "s"]]
    ring = pd.DataFrame({"a": known.a, "b": known.b, "c": -known.c, "label": y})
    models = {
        "classical": gpuens.Ensemble(CLASSICAL).fit(mixed),
        "ties": gpuens.Ensemble("lof,cof,sod,knn,hbos", "max:minmax").fit(levels),
        "neural": gpuens.Ensemble(NEURAL, "irt").fit(mixed),
        "other": gpuens.Ensemble("kpca:n_components=2,knn:p=1", "iforest").fit(mixed),
        "selected": gpuens.select(mixed, y, detectors="gmm,knn,pca", include="gmm,knn", cache=False),
        "head": gpuens.Ensemble("gmm,knn", "supervised").fit(mixed, y),
        "scores": gpuens.select(gpuens.load_scores(ring, invert="c"), include="c"),
        "stack": gpuens.StackModel.fit(mixed[:40], y[:40]),
    }
    for name, model in models.items():
        model.save(HERE / f"{name}.model", overwrite=True)
    found = {name: gpuens.predict(HERE / f"{name}.model", new) for name in models}
    columns = {f"{name}_{part}": frame[part] for name, frame in found.items() for part in frame}
    new.assign(**columns).to_csv(HERE / "predictions.csv", index=False)
    gpuens.save_scores(gpuens.score(mixed, y, detectors="gmm,knn,lmdd:n_iter=0"), HERE / "matrix.npz", overwrite=True)
