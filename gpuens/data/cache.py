"""Where gpuens keeps what it can make or fetch again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    """Return ``$GPUENS_CACHE``, or else the user's cache folder. It may not exist yet."""
    return Path(os.environ.get("GPUENS_CACHE") or user_cache_path("gpuens"))
