"""Errors meant for the user. The command line prints them without a traceback and exits with their code."""


class GpuensError(Exception):
    """A run could not be completed."""

    exit_code = 1


class InputError(GpuensError, ValueError):
    """A file, array or option cannot be used. The message names the file, the place and the cause."""

    exit_code = 2


class PartialFailure(GpuensError):
    """Some of several inputs failed; the results of the others were saved."""

    exit_code = 3


class BackendError(GpuensError):
    """The backend asked for is unavailable, failed, or disagreed with the CPU."""

    exit_code = 4
