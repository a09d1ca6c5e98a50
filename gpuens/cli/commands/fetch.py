"""``gpuens fetch``."""

import click

from gpuens.cli import options


@click.command()
@click.argument("names", nargs=-1)
@click.option("-o", "--output", metavar="DIR", show_default="the cache", help="The folder to download into.")
@click.option("--list", "only_list", is_flag=True, help="Print the names of the data sets instead.")
@click.option("--address", metavar="URL", envvar="GPUENS_YANO_URL", show_envvar=True, help="A mirror to fetch from.")
@options.quiet
def fetch(names: tuple[str, ...], output: str | None, only_list: bool, address: str | None) -> None:
    """Download the paper's data sets, Simon Klüttermann's yano collection, and print their paths.

    NAMES are data sets, or `all`. Files that are already there are not fetched again.

    \b
    Example:
      gpuens fetch cardio wine -o data
    """
    from gpuens.data import yano

    if not (names or only_list):
        raise click.UsageError("Name some data sets, or `all`. --list shows the names.")
    for line in yano.available(address) if only_list else yano.fetch(names, output, address=address):
        click.echo(line)
