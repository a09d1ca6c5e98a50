"""Downloading Simon Klüttermann's yano collection (doi 10.5281/zenodo.7520448), the first paper's data sets."""

import difflib
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from gpuens.data.cache import cache_folder
from gpuens.errors import GpuensError, InputError, PartialFailure
from gpuens.files import PathLike, atomic_output
from gpuens.notices import log, progress

ADDRESS = "https://raw.githubusercontent.com/psorus/yanodata/main"

_PLAIN_NAME = re.compile(r"\w[\w.+ -]*")
_PATIENCE_SECONDS = 30


class _Unreachable(GpuensError):
    """No other download would succeed either."""


def fetch(names: str | Iterable[str], folder: PathLike | None = None, *, address: str | None = None) -> list[Path]:
    """Download yano data sets, unless they are there already, and return their paths.

    Parameters
    ----------
    names : str or list of str
        Data sets such as "cardio", or "all".
    folder : path, optional
        By default ``yano`` in the cache folder.
    address : str, optional
        A mirror that serves ``dic.json`` and ``NAME.npz``.
    """
    names = [name.removesuffix(".npz") for name in ([names] if isinstance(names, str) else names)]
    folder = cache_folder() / "yano" if folder is None else Path(folder)
    if "all" in names or not all(_PLAIN_NAME.fullmatch(name) and _path(folder, name).exists() for name in names):
        known = available(address)
        names = known if "all" in names else [_known_name(name, known) for name in names]
        folder.mkdir(parents=True, exist_ok=True)
    names = list(dict.fromkeys(names))
    missing = [name for name in names if not _path(folder, name).exists()]
    if missing:
        log.info(f"Fetching {len(missing)} of Simon Klüttermann's yano data sets (doi 10.5281/zenodo.7520448).")
    failures = []
    with progress("Fetching", len(missing)) as advance:
        for name in missing:
            try:
                _download(f"{address or ADDRESS}/{name.replace(' ', '%20')}.npz", _path(folder, name), advance)
            except _Unreachable:
                raise
            except GpuensError as error:
                failures.append(str(error))
    if failures:
        kept = len(names) - len(failures)
        raise (PartialFailure if kept else GpuensError)(
            "\n".join(failures) + f"\n{kept} others are in {folder}." * bool(kept)
        )
    return [_path(folder, name) for name in names]


def available(address: str | None = None) -> list[str]:
    """Return the names in the collection's index."""
    url = f"{address or ADDRESS}/dic.json"
    try:
        index = json.loads(b"".join(_blocks(url, lambda share: None)))
        return sorted(name for name in index.keys() if _PLAIN_NAME.fullmatch(name))  # noqa: SIM118
    except (ValueError, AttributeError):
        raise GpuensError(f"{url} is not the collection's index. Is a proxy or a login page in the way?") from None


def _known_name(name: str, known: list[str]) -> str:
    if name in known:
        return name
    if len(alike := [other for other in known if other.casefold() == name.casefold()]) == 1:
        return alike[0]
    close = difflib.get_close_matches(name, known)
    hint = f"Did you mean {' or '.join(close)}?" if close else "See `gpuens fetch --list`."
    raise InputError(f"The yano collection has no data set {name!r}. {hint}")


def _path(folder: Path, name: str) -> Path:
    """Arrhythmia and arrhythmia are different sets, so they need different files where case does not count."""
    path = folder / f"{name}.npz"
    return folder / f"{name}-2.npz" if path.exists() and path.name not in os.listdir(folder) else path


def _download(url: str, path: Path, advance: Callable[[float], object]) -> None:
    with atomic_output(path, overwrite=True) as temporary:  # only a fetch running beside this one can have made it
        with temporary.open("wb") as file:
            file.writelines(_blocks(url, advance))
        try:
            with zipfile.ZipFile(temporary) as archive:
                sound = {"x.npy", "y.npy"} <= set(archive.namelist()) and archive.testzip() is None
        except (zipfile.BadZipFile, zlib.error):
            sound = False
        if not sound:
            raise GpuensError(f"{url} arrived damaged, or is not a data set.")


def _blocks(url: str, advance: Callable[[float], object]) -> Iterator[bytes]:
    """Yield a download's bytes, and report each block as a share of the whole."""
    try:
        response = urlopen(url, timeout=_PATIENCE_SECONDS)
    except HTTPError as error:
        raise GpuensError(f"Cannot fetch {url}: the server says {error.code} {error.reason}.") from None
    except (OSError, HTTPException, ValueError) as error:
        raise _Unreachable(
            f"Cannot reach {url} ({getattr(error, 'reason', error)}). Are you offline? "
            "Data sets fetched earlier still work; behind a proxy, set HTTPS_PROXY."
        ) from None
    with response:
        size, done = int(response.headers.get("Content-Length") or 0), 0
        try:
            while block := response.read(1 << 16):
                done += len(block)
                advance(len(block) / size if size else 0)
                yield block
            if done < size:
                raise IncompleteRead(b"")
        except (OSError, HTTPException):
            raise GpuensError(f"The download of {url} broke off after {done:,} bytes. Try again.") from None
    advance(0 if size else 1)
