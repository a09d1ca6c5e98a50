"""The machine and the libraries, for `gpuens info` and for benchmark records."""

import platform
from importlib import metadata
from pathlib import Path

from gpuens.cores import core_count

_LIBRARIES = {"numpy", "numba", "scipy", "scikit-learn", "pyod", "h5py", "torch", "cupy-cuda12x", "cupy-cuda13x"}


def describe() -> dict[str, object]:
    facts = Path("/proc/cpuinfo")
    lines = facts.read_text(encoding="utf-8").splitlines() if facts.exists() else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    installed = {(package.name or "").lower(): package.version for package in metadata.distributions()}
    return {
        "processor": names[0] if names else platform.processor(),
        "cores": core_count(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        **{name: installed[name] for name in sorted(_LIBRARIES & set(installed))},
    }


def summary() -> str:
    return ", ".join(f"{name} {value}" for name, value in describe().items())
