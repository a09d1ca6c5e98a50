"""Options that several subcommands share."""

import logging

import click

from gpuens.notices import log


def _silence(context: click.Context, parameter: click.Parameter, value: bool) -> None:
    if value:
        log.setLevel(logging.ERROR)


quiet = click.option("-q", "--quiet", is_flag=True, expose_value=False, callback=_silence, help="Print only errors.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
seed = click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Seed of everything random.")
jobs = click.option("-j", "--jobs", type=click.IntRange(1), show_default="all", help="CPU cores to use.")
backend = click.option(
    "--backend", type=click.Choice(["auto", "cuda", "cpu"]), default="auto", help="Where to compute."
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Use an existing Dask cluster.")
group = click.option(
    "--group",
    metavar="COLUMN",
    show_default="an id that repeats, and equal rows",
    help="Rows with one value of it are tested together. 'none' switches this off.",
)
time = click.option(
    "--time",
    metavar="COLUMN",
    show_default="a date, or the file's order if neighbours are alike",
    help="Rows are tested in contiguous blocks of it. 'none' switches this off.",
)
