"""Measure what the `simple` normaliser of the first paper's published code does to its Table I.

That code divides the members' scores by one mean over all their reference scores, in place. Where the mean is
negative, the 48 procedures that run from then on, all but max:minmax and max:zscore, see every score upside down.
This script applies both effects to a study's table, by a sample of subsets. It is a diagnosis, and no part of the
reproduction.

\b
    python scripts/paper_sign_flip.py study.h5 scores/
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd

import gpuens
from gpuens.engine.subsets import as_array, choose_subsets
from gpuens.tabulate import render

PAPER = pd.read_csv(Path(__file__).with_name("paper_table1.csv"), comment="#", index_col="procedure")
SIMPLE = [name for name in gpuens.PROCEDURES if name.endswith(":simple")]
LATER = [name for name in gpuens.PROCEDURES[2:] if name not in SIMPLE]
DRAWN, EVALUATED = 4000, 50

gpuens.register_normaliser("raw", lambda scores, reference: scores)  # one positive divisor for all changes no ranking
RAW = [name.replace("simple", "raw") for name in SIMPLE]


def changes(matrix: gpuens.ScoreMatrix, singles: np.ndarray, seed: int) -> tuple[float, pd.DataFrame]:
    """Return the share of subsets that are flipped, and the change in each procedure's auc and ge_worst."""
    width = len(matrix.names)
    masks = as_array(choose_subsets(width, 5, sample=DRAWN, seed=seed).take(0, DRAWN))
    masks = np.random.default_rng(seed).permutation(masks[np.bitwise_count(masks) >= 5])
    flipped = (masks[:, None] >> np.arange(width, dtype=np.uint64) & 1) @ matrix.reference.mean(axis=0) < 0
    upside_down = gpuens.ScoreMatrix(-matrix.scores, matrix.labels, -matrix.reference, matrix.names)

    def measures(of: gpuens.ScoreMatrix, procedures: list[str], chosen: np.ndarray) -> np.ndarray:
        auc = gpuens.evaluate(of, procedures, masks[chosen][:EVALUATED], backend="cpu")
        return np.c_[auc.mean(axis=1), (auc >= singles.min()).mean(axis=1)]

    change = pd.DataFrame(0.0, gpuens.PROCEDURES, ["auc", "ge_worst"])
    for chosen, seen, later in ((flipped, upside_down, LATER), (~flipped, matrix, [])):
        if chosen.any():
            gap = measures(seen, RAW + later, chosen) - measures(matrix, SIMPLE + later, chosen)
            change.loc[SIMPLE + later] += chosen.mean() * gap
    return flipped.mean(), change


@click.command(help=__doc__)
@click.argument("study_file", metavar="STUDY", type=click.Path(exists=True, dir_okay=False))
@click.argument("scores", type=click.Path(exists=True, file_okay=False, path_type=Path))
def main(study_file: str, scores: Path) -> None:
    try:
        study = gpuens.load_study(study_file)
        found = [
            changes(gpuens.load_scores(scores / f"{dataset.stem}.npz"), dataset.singles, seed)
            for seed, dataset in enumerate(study.counted)
        ]
    except gpuens.GpuensError as error:
        raise click.ClickException(str(error)) from None
    weights = study.weights("subset") / study.weights("subset").sum()
    change = sum(weight * part for weight, (_, part) in zip(weights, found, strict=True))
    ours = study.table("pool", "subset")[["auc", "ge_worst", "dauc_mean"]]
    tables = {"ours": ours, "flipped": ours + change.assign(dauc_mean=change["auc"])}
    click.echo(f"Flipped: {weights @ [share for share, _ in found]:.1%} of the subsets.")
    for name, table in tables.items():
        spearman, gap = table["auc"].corr(PAPER["auc"], "spearman"), (table - PAPER)["dauc_mean"].abs().mean()
        click.echo(f"{name}: Spearman {spearman:.3f} in auc; mean absolute difference {gap:.4f} in dauc_mean.")
    shown = {f"{m}_{name}": t[m] for m in ("dauc_mean", "ge_worst") for name, t in (tables | {"paper": PAPER}).items()}
    click.echo(render(pd.DataFrame(shown).rename_axis("procedure").sort_values("dauc_mean_flipped", ascending=False)))


if __name__ == "__main__":
    main()
