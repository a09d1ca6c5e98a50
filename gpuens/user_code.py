"""Telling users where their own code failed."""

import sysconfig
import traceback
from pathlib import Path
from types import FrameType

_NOT_THE_USERS = (str(Path(__file__).parent), *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")))


def in_users_code(error: BaseException) -> str:
    """Describe an error, with the last file and line on its way that belong to no installed library."""
    places = [(_file_of(frame), line) for frame, line in traceback.walk_tb(error.__traceback__)]
    text = str(error)
    if isinstance(error, SyntaxError) and error.filename:
        places, text = [(error.filename, error.lineno or 0)], error.msg
    own = [(file, line) for file, line in places if not _is_library(file)]
    where = f" ({Path(own[-1][0]).name}, line {own[-1][1]})" if own else ""
    return f"{type(error).__name__}: {text}".removesuffix(": ") + where


def _file_of(frame: FrameType) -> str:
    """Code that was sent to a worker has lost its file's name, but its globals still hold it."""
    name = frame.f_code.co_filename
    return frame.f_globals.get("__file__", name) if name.startswith("<") else name


def _is_library(file: str) -> bool:
    return file.startswith("<frozen") or file.endswith(".pyx") or any(map(Path(file).is_relative_to, _NOT_THE_USERS))
