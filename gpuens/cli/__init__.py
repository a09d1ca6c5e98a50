"""The ``gpuens`` command: finds the subcommands, prints notices, and turns errors into exit codes."""

import atexit
import gc
import io
import logging
import pkgutil
import sys
from importlib import import_module
from typing import Any

import click

from gpuens.cli import commands
from gpuens.errors import GpuensError
from gpuens.notices import command_line, log
from gpuens.version import __version__

INTERRUPTED = 130

_JOBS = {
    "Find odd rows without labels": ("detect", "predict"),
    "Build a detector from labels": ("select", "stack", "predict"),
    "Study ensembles": ("fetch", "score", "sweep", "merge", "table", "analyse", "report", "compare", "recommend"),
}


class _Commands(click.Group):
    """Each module of `gpuens.cli.commands` defines the subcommand of its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return getattr(import_module(f"{commands.__name__}.{cmd_name}"), cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands under the jobs that they serve."""
        found = {name: command for name in self.list_commands(ctx) if (command := self.get_command(ctx, name))}
        others = [name for name in found if not any(name in names for names in _JOBS.values())]
        width = max(map(len, found))
        room = formatter.width - width - 6
        for job, names in (_JOBS | {"Other commands": others}).items():
            with formatter.section(job):
                formatter.write_dl([(n.ljust(width), found[n].get_short_help_str(room)) for n in names if n in found])

    def main(self, *args: Any, **options: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack some letters of a user's names
            sys.stdout.reconfigure(errors="backslashreplace")
        atexit.register(gc.freeze)  # or Python searches all that Numba loaded for garbage, for over half a second
        return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        handler, level = logging.StreamHandler(sys.stderr), log.level
        log.addHandler(handler)
        log.setLevel(logging.INFO)
        try:
            with command_line():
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
