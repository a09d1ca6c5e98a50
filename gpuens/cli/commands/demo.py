"""``gpuens demo``."""

from typing import Any

import click

from gpuens.cli import options


@click.command()
@click.option("-o", "--output", "folder", metavar="DIR", show_default="a new gpuens-demo", help="Where to save.")
@options.backend
@options.jobs
@options.seed
@options.overwrite
@options.quiet
def demo(**settings: Any) -> None:
    """Try gpuens on scikit-learn's breast-cancer data: score, sweep, and write a report. Needs no download or GPU."""
    from gpuens.demo import run

    click.echo(run(**settings))
