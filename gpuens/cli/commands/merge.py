"""``gpuens merge``."""

import click

from gpuens.cli import options
from gpuens.notices import log


@click.command()
@click.argument("parts", nargs=-1, required=True, type=click.Path())
@click.option("-o", "--output", required=True, metavar="STUDY.h5", help="The study to write.")
@click.option("--allow-partial", is_flag=True, help="Accept missing or unfinished parts; `gpuens sweep` can finish.")
@options.overwrite
@options.quiet
def merge(parts: tuple[str, ...], output: str, allow_partial: bool, overwrite: bool) -> None:
    """Join the shards of a sweep, or studies of different data sets or procedures, into one study.

    Parts that overlap or do not match are refused, and missing ones are named.

    \b
    Example:
      gpuens merge part-*.h5 -o study.h5
    """
    from gpuens.study.merging import write_merged

    study = write_merged(parts, output, allow_partial, overwrite)
    for caveat in study.caveats():
        log.warning(caveat)
    log.info(f"Merged {len(parts)} parts into {output}.")
