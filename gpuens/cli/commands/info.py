"""``gpuens info``."""

import click

from gpuens.notices import log
from gpuens.version import __version__


@click.command()
def info() -> None:
    """Show versions and devices, and run a short self-test."""
    from gpuens.engine import self_test
    from gpuens.engine.cuda.card import list_cards
    from gpuens.engine.engine import Engine
    from gpuens.environment import describe

    engine = Engine("auto")
    for name, value in {"gpuens": __version__, **describe(), **list_cards()}.items():
        click.echo(f"{name:<14} {value}")
    click.echo(engine.announcement)
    log.info("Testing; the first run also compiles.")
    click.echo(f"Self-test on the CPU passed: {self_test.check_cpu()}.")
    if engine.name == "cuda":
        click.echo(f"Self-test on the card passed: {self_test.check_cuda(engine)}.")
