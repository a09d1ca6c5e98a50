"""Reproduce Klüttermann and Müller, "Evaluating and Comparing Heterogeneous Ensemble Methods for Unsupervised Anomaly
Detection": fetch the yano data, score, sweep, write the report, and compare with the paper's Table I and its claims.

The sweep is exhaustive on a GPU and sampled on a CPU. After an interruption the same command carries on.

\b
    python scripts/reproduce_study.py -o reproduction                   # downloads the data
    python scripts/reproduce_study.py -o reproduction --scores scores/
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click
import pandas as pd

import gpuens
from gpuens.analysis.answers import Analysis
from gpuens.analysis.contest import Unsupported
from gpuens.analysis.findings import scope
from gpuens.analysis.wording import estimate, printable
from gpuens.cli import options
from gpuens.engine.engine import Engine
from gpuens.errors import PartialFailure
from gpuens.files import atomic_output, check_output
from gpuens.notices import log
from gpuens.tabulate import render

PAPER = pd.read_csv(Path(__file__).with_name("paper_table1.csv"), comment="#", index_col="procedure")
WINNER = "max:minmax"
CPU_SAMPLE = 1000
RESULTS = ("report.html", "comparison.md", "table1.csv")

Contrast = tuple[
    str, pd.Series
]  # the rival, if one was picked, and the margin on each data set: positive if the claim is true


def ahead(analysis: Analysis, values: pd.Series, name: str, among: str = "") -> Contrast:
    """Set `name` against its strongest rival whose name starts with `among`. `values` is by data set and name."""
    means = analysis.bootstrap.average(values)[values.name].drop(name)
    rival, wide = means[means.index.str.startswith(among)].idxmax(), values.unstack()
    return rival, wide[name] - wide[rival]


def claims(analysis: Analysis) -> dict[str, Callable[[], Contrast]]:
    means = analysis.study.by_dataset("pool")
    auc, wide = means["auc"], analysis.scores

    def contributions() -> pd.Series:
        return analysis.contributions(WINNER, by_dataset=True)["contribution"]

    def versus(name: str, other: str) -> Contrast:
        return "", wide[name] - wide[other]

    return {
        "max:minmax has the highest AUC": lambda: ahead(analysis, auc, WINNER),
        "max:minmax beats mean:zscore": lambda: versus(WINNER, "mean:zscore"),
        "Clipping harms max (clip2 against zscore)": lambda: versus("max:zscore", "max:clip2"),
        "−1 is the best threshold": lambda: ahead(analysis, auc, "threshold:-1", "threshold"),
        "threshold:-1 beats mean:zscore": lambda: versus("threshold:-1", "mean:zscore"),
        "A low k is best (knn:1 against knn:10)": lambda: versus("knn:1", "knn:10"),
        "gaussian reaches the best detector most often": lambda: ahead(analysis, means["ge_best"], "gaussian"),
        "ABOD helps": lambda: ("", contributions().xs("abod", level="detector")),
        "ABOD helps most": lambda: ahead(analysis, contributions(), "abod"),
    } | {
        f"{name.upper()} hurts": lambda name=name: ("", -contributions().xs(name, level="detector"))
        for name in ("lmdd", "copod", "ecod")
    }


def verdicts(analysis: Analysis) -> pd.Series:
    """Judge each claim by the interval of its margin."""
    found = {}
    for claim, contrast in claims(analysis).items():
        try:
            rival, margins = contrast()
            margin, low, high, _ = analysis.bootstrap.average(pd.concat({0: margins}).swaplevel().rename("m")).iloc[0]
        except (KeyError, IndexError, Unsupported):
            found[claim] = "cannot be judged from this study"
            continue
        verdict = "holds" if low > 0 else "fails" if high < 0 else "open"
        found[claim] = f"**{verdict}**: {estimate(margin, low, high, style='+z.4f')}" + f" against {rival}" * bool(
            rival
        )
    return pd.Series(found)


def pooled_contributions(analysis: Analysis) -> pd.Series:
    """Figure 2 as the paper's code sums it: over all data sets at once, whether they have the detector or not."""
    parts = []
    for dataset in analysis.datasets:
        summary, counted = dataset.summaries[WINNER], slice(dataset.subsets.sizes[0], None)
        sums = {"auc": summary.detector_auc[counted].sum(axis=0), "n": summary.detector_subsets[counted].sum(axis=0)}
        parts.append(pd.DataFrame(sums, dataset.names) * (dataset.subsets.population / summary.subsets[counted].sum()))
    total = pd.concat(parts).groupby(level=0).sum()
    return total["auc"] / total["n"] - analysis.table().loc[WINNER, "auc"]


def agreement(ours: pd.DataFrame) -> pd.DataFrame:
    """Return how well some groups of procedures match the paper's figures, as far as those could be read."""
    closed = list(gpuens.PROCEDURES[:40])
    groups = {
        "all 50": list(gpuens.PROCEDURES),
        "the 40 closed-form ones": closed,
        "those 40 without `simple`": [name for name in closed if not name.endswith("simple")],
    }
    rows = {}
    for group, names in groups.items():
        a, b = ours.loc[names, PAPER.columns], PAPER.loc[names]
        rows[group] = {f"Spearman, {m}": f"{a[m].corr(b[m], 'spearman'):.3f}" for m in ("auc", "ge_mean", "derr_mean")}
        rows[group] |= {
            f"mean absolute difference, {m}": f"{(a - b)[m].abs().mean():.4f}" for m in ("auc", "dauc_mean")
        }
    return pd.DataFrame(rows).T.rename_axis("procedures")


def beside_paper(ours: pd.DataFrame) -> pd.DataFrame:
    """Return each of our measures followed by the paper's, then our ranks and intervals."""
    paired = [measure + suffix for measure in PAPER for suffix in ("", "_paper")]
    return ours.join(PAPER.add_suffix("_paper"))[[*paired, *ours.columns.drop(PAPER.columns)]]


def comparison(by_subset: Analysis, by_dataset: Analysis) -> str:
    """Return the comparison as Markdown."""
    study, table = by_subset.study, beside_paper(by_subset.table()).sort_values("auc", ascending=False)
    shown = table[[measure + suffix for measure in ("auc", "ge_mean", "dauc_mean") for suffix in ("", "_paper")]]
    shown = shown.map("{:z.3f}".format, na_action="ignore").rename(columns=lambda c: "paper" if "paper" in c else c)
    shown.insert(5, "95% interval", [span(*ends) for ends in table[["dauc_mean_low", "dauc_mean_high"]].to_numpy()])
    devices = "; ".join(sorted({device for run in study.runs for device in run["devices"]}))
    both = {"each subset once (the paper's way)": by_subset, "each data set once": by_dataset}
    sections = {
        "Agreement with Table I": agreement(table),
        "The paper's claims": pd.DataFrame({way: verdicts(a) for way, a in both.items()}).rename_axis("claim"),
        "Table I": shown,
    }
    with suppress(Unsupported):
        parts = {way: analysis.contributions(WINNER) for way, analysis in both.items()}
        columns = {
            way: part.apply(lambda row: estimate(*row.iloc[:3], style="+z.4f"), axis=1) for way, part in parts.items()
        }
        figure = by_subset.contributions(WINNER)[["datasets"]].assign(**columns)
        sections[f"Figure 2 ({WINNER})"] = figure.assign(pooled=pooled_contributions(by_subset).map("{:+z.4f}".format))
    head = [
        f"{'Sampled' if by_subset.estimated else 'Exhaustive'}, on {devices}. {scope(by_subset)}",
        *by_subset.caveats(),
    ]
    return "\n\n".join([" ".join(head), *(f"## {title}\n\n{markdown(frame)}" for title, frame in sections.items())])


def span(low: float, high: float) -> str:
    return "" if pd.isna(low) else f"{low:z.3f} to {high:z.3f}"


def markdown(frame: pd.DataFrame) -> str:
    header = [frame.index.name, *frame.columns]
    rows = [header, ["---"] * len(header), *frame.fillna("").itertuples()]
    return "\n".join("| " + " | ".join(printable(cell).replace("|", r"\|") for cell in row) + " |" for row in rows)


def scored(data: Path | None, folder: Path, **how: Any) -> Path:
    """Fetch the data if need be, and score them. A data set that fails is reported and costs only itself."""
    if data is None:
        data = folder / "data"
        with reported():
            gpuens.fetch("all", data)
    with reported():
        gpuens.score_to_folder(data, folder / "scores", as_published=True, **how)
    return folder / "scores"


@contextmanager
def reported() -> Iterator[None]:
    try:
        yield
    except PartialFailure as failure:
        log.warning(failure)


def swept(scores: Path, folder: Path, sample: int | None, backend: str, **how: Any) -> gpuens.Study:
    if sample is None and Engine(backend).name == "cpu":
        sample = CPU_SAMPLE
    log.info("The sweep is exhaustive." if sample is None else f"The sweep is sampled: {sample:,} subsets a data set.")
    return gpuens.sweep(scores, folder / "study.h5", sample=sample, backend=backend, **how)


_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(help=__doc__, context_settings={"show_default": True})
@click.option(
    "-o", "--output", required=True, type=click.Path(file_okay=False, path_type=Path), help="For all results."
)
@click.option("--data", type=_FOLDER, help="Start from the data sets in this folder.")
@click.option("--scores", type=_FOLDER, help="Start from these score matrices.")
@click.option("--study", "finished", type=click.Path(dir_okay=False), help="Start from this finished study.")
@click.option("-d", "--detectors", default="all", help="As for `gpuens score`.")
@click.option("--timeout", type=click.FloatRange(0, min_open=True), default=60, help="Seconds for each detector.")
@click.option("--sample", type=click.IntRange(1), show_default=f"{CPU_SAMPLE} on a CPU", help="Subsets a data set.")
@options.backend
@options.jobs
@options.seed
@click.option("--overwrite", is_flag=True, help="Replace the report, its figures and the comparison.")
def main(
    output: Path,
    data: Path | None,
    scores: Path | None,
    finished: str | None,
    detectors: str,
    timeout: float,
    sample: int | None,
    backend: str,
    overwrite: bool,
    **shared: Any,
) -> None:
    if sum(start is not None for start in (data, scores, finished)) > 1:
        raise click.UsageError("Give only one of --data, --scores and --study.")
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    try:
        output.mkdir(parents=True, exist_ok=True)
        page, notes, table = (check_output(output / name, overwrite) for name in RESULTS)
        if finished:
            study = gpuens.load_study(finished)
        else:
            scores = scores or scored(data, output, detectors=detectors, timeout=timeout, **shared)
            study = swept(scores, output, sample, backend, **shared)
        if study.metric != "auc" or not set(PAPER.index) <= set(study.procedures):
            raise gpuens.InputError(f"{study.path} is not a study of AUC under the paper's 50 procedures.")
        by_subset, by_dataset = (Analysis(study, "pool", way, shared["seed"]) for way in ("subset", "dataset"))
        text = comparison(by_subset, by_dataset)
        as_paper = {"baseline": "pool", "weighting": "subset", "procedure": WINNER, "seed": shared["seed"]}
        gpuens.report(study, page, figures=output / "figures", overwrite=overwrite, **as_paper)
        for path, content in ((notes, text), (table, render(beside_paper(by_subset.table()), "csv"))):
            with atomic_output(path, overwrite) as temporary:
                temporary.write_text(content + "\n", "utf-8")
    except (gpuens.GpuensError, OSError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(text)
    log.info(f"The report is {page}.")


if __name__ == "__main__":
    main()
