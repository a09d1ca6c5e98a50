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
@click.option("--recipe", metavar="FILE.json", type=_PATH, help="Also write how the members' scores are combined.")
@click.option("--supervised/--plain", default=True, help="Whether a supervised head may be chosen.")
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
    show_default="the best balanced accuracy",
    help="The share of normal rows that may get the label 1.",
)
@click.option("--effort", type=_POSITIVE, default=1, metavar="FACTOR", help="Scale the search's fixed amount of work.")
@click.option("--format", type=click.Choice(FORMATS), default="text", help="How to print the result.")
@click.option("--scores", is_flag=True, help="The columns of the table DATA are detectors' scores.")
@click.option(
    "-d", "--detectors", metavar="LIST", multiple=True, show_default="all,-lmdd,-anogan", help="As in `gpuens score`."
)
@click.option("--train", type=click.Path(dir_okay=False), help="Fit on this file, and choose on all rows of DATA.")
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
def select(data: Path, output: Path | None, recipe: Path | None, format: str, overwrite: bool, **settings: Any) -> None:
    """Choose the smallest, cheapest ensemble within noise of the best, and measure it on held-out rows.

    DATA is a labelled table, on which the detectors are run, or a score matrix. A model chosen from scores is later
    applied to scores.

    \b
    Example:
      gpuens select pumps.csv -o pumps.model && gpuens predict pumps.model today.csv
    """
    inputs = {Path(path).resolve() for path in (data, settings["train"], settings["reference"]) if path}
    outputs = [check_output(path, overwrite).resolve() for path in (output, recipe) if path]
    if len({*inputs, *outputs}) < len(inputs) + len(outputs):
        raise click.UsageError("The input files, --output and --recipe must be different files.")

    import gpuens

    source = click.get_current_context().get_parameter_source
    given = {name: value for name, value in settings.items() if source(name) != ParameterSource.DEFAULT}
    selection = gpuens.select(data, **given | {"procedures": ",".join(settings["procedures"]) or None})
    click.echo(selection.report(format))
    if output:
        selection.save(output, overwrite)
        log.info(f"Saved the model to {output}." + " It contains rows of the data." * bool(selection.model.members))
    if recipe:
        selection.model.save_recipe(recipe, overwrite)
        log.info(f"Saved the recipe to {recipe}.")
