"""``gpuens select``."""

from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from gpuens.cli import options, reading
from gpuens.files import check_output
from gpuens.notices import log
from gpuens.tabulate import FORMATS

_PATH = click.Path(path_type=Path)
_POSITIVE = click.FloatRange(0, min_open=True)


@click.command(short_help="Choose an ensemble, measure it on held-out rows, and save it.")
@click.argument("data", type=_PATH)
@click.option("-o", "--output", metavar="MODEL", type=_PATH, help="Save the choice for `gpuens predict`.")
@click.option("--report", metavar="FILE.html", type=_PATH, help="Also write the report as a page, with figures.")
@click.option("--recipe", metavar="FILE.json", type=_PATH, help="Also write how the members' scores are combined.")
@click.option("--supervised/--plain", default=True, help="Whether classifiers or a supervised head may be chosen.")
@click.option(
    "--metric", type=click.Choice(["auc", "ap"]), show_default="ap where anomalies are rare", help="What to choose by."
)
@options.group
@options.time
@click.option(
    "-p", "--procedures", metavar="LIST", multiple=True, show_default="mean:zscore,max:minmax", help="Those to search."
)
@click.option("--max-size", type=click.IntRange(1), help="The most members.")
@click.option("--max-seconds", type=_POSITIVE, metavar="SECONDS", help="The most that the members may cost together.")
@click.option("--include", metavar="DETECTORS", multiple=True, help="Force these in.")
@click.option("--exclude", metavar="DETECTORS", multiple=True, help="Keep these out.")
@click.option(
    "--false-alarms",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="SHARE",
    show_default="the best F1",
    help="The share of normal rows that may get the label 1.",
)
@click.option("--effort", type=_POSITIVE, default=1, metavar="FACTOR", help="Scale the search's fixed amount of work.")
@click.option("--format", type=click.Choice(FORMATS), default="text", help="How to print the result.")
@click.option("--scores", is_flag=True, help="The columns of the table DATA are detectors' scores.")
@click.option(
    "-d",
    "--detectors",
    metavar="LIST",
    multiple=True,
    show_default="classical, with two gp for cof and copod",
    help="As in `gpuens score`.",
)
@click.option("--no-rows", is_flag=True, help="Leave out the detectors that would put training rows into the model.")
@click.option("--with-rows", is_flag=True, help="Allow saving a detector that cannot be frozen, with all its rows.")
@click.option(
    "--train", type=click.Path(dir_okay=False), help="Fit the detectors on this file, and choose on all rows of DATA."
)
@click.option("--timeout", type=_POSITIVE, default=60, metavar="SECONDS", help="Time allowed to each detector.")
@click.option("--memory", type=_POSITIVE, default=4, metavar="GB", help="Memory allowed to each detector.")
@click.option("--cache/--no-cache", default=True, help="Reuse detectors' finished columns.")
@click.option("--categorical", metavar="COLUMNS", multiple=True, help="Columns whose numbers are codes for categories.")
@reading.score_table_options
@options.seed
@options.backend
@options.jobs
@options.overwrite
@options.quiet
def select(
    data: Path,
    output: Path | None,
    report: Path | None,
    recipe: Path | None,
    format: str,
    with_rows: bool,
    overwrite: bool,
    **settings: Any,
) -> None:
    """Choose an ensemble and a threshold, and measure the whole choice on rows that took no part in it.

    DATA is a labelled table, on which the detectors are run, or a score matrix. A model chosen from scores is later
    applied to scores.

    \b
    Example:
      gpuens select pumps.csv -o pumps.model && gpuens predict pumps.model today.csv
    """
    files = [data, settings["train"], settings["reference"]]
    for path, holds in ((output, ".model"), (report, ".html"), (recipe, ".json")):
        if path:
            files.append(check_output(path, overwrite, files, holds))

    import gpuens
    from gpuens.detectors.members import check_savable
    from gpuens.detectors.specs import resolve_detectors

    if output and settings["detectors"] and not settings["no_rows"]:
        check_savable(resolve_detectors(settings["detectors"]), with_rows)
    source = click.get_current_context().get_parameter_source
    given = {name: value for name, value in settings.items() if source(name) != ParameterSource.DEFAULT}
    selection = gpuens.select(data, **given | {"procedures": ",".join(settings["procedures"]) or None})
    if output:
        selection.save(output, overwrite, with_rows=with_rows)
        log.info(f"Saved the model to {output}.")
    if recipe:
        selection.model.save_recipe(recipe, overwrite)
        log.info(f"Saved the recipe to {recipe}.")
    if report:
        selection.save_report(report, overwrite)
        log.info(f"Saved the report to {report}.")
    click.echo(selection.report(format))  # last, so that a closed pipe loses nothing
