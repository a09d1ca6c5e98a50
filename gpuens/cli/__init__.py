"""The ``gpuens`` command: finds the subcommands, prints notices, and turns errors into exit codes."""

import logging
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from gpuens.cli import commands
from gpuens.errors import GpuensError
from gpuens.notices import log
from gpuens.version import __version__

INTERRUPTED = 130


class _Commands(click.Group):
    """Each module of `gpuens.cli.commands` defines the subcommand of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        handler, level = logging.StreamHandler(sys.stderr), log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (GpuensError, OSError, MemoryError) as error:
            click.echo(f"Error: {str(error) or 'out of memory.'}", err=True)
            ctx.exit(getattr(error, "exit_code", 1))
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(INTERRUPTED)
        finally:
            log.removeHandler(handler)
            log.setLevel(level)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="gpuens")
def main() -> None:
    """Evaluate every ensemble of a pool of anomaly detectors, on a GPU or a CPU.

    Start with `gpuens demo`.
    """
