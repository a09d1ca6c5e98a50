"""``gpuens report``."""

from typing import Any

import click

from gpuens.cli import analysis_options, options


@click.command()
@click.argument("study", type=click.Path())
@click.option("-o", "--output", required=True, metavar="REPORT.html", help="The page to write.")
@analysis_options.shared
@click.option("--figures", metavar="DIR", help="Also save each figure in this folder.")
@click.option(
    "--figure-format",
    "formats",
    type=click.Choice(["pdf", "png", "svg"]),
    multiple=True,
    show_default="pdf",
    help="For --figures; may be repeated.",
)
@options.overwrite
@options.quiet
def report(study: str, output: str, formats: tuple[str, ...], **settings: Any) -> None:
    """Write a study's findings, tables and figures as one HTML page that works offline.

    \b
    Example:
      gpuens report study.h5 -o report.html --figures figures
    """
    if formats and settings["figures"] is None:
        raise click.UsageError("--figure-format needs --figures DIR.")
    from gpuens.analysis.report import report as write

    click.echo(write(study, output, formats=formats or "pdf", **settings))
