"""Score matrices in files."""

from pathlib import Path

import numpy as np

from gpuens.data.matrix import ScoreMatrix
from gpuens.files import PathLike


def load_scores(path: PathLike) -> ScoreMatrix:
    """Read a score matrix."""
    with np.load(path, allow_pickle=False) as parts:
        optional = {key: parts[key] for key in ("reference", "names", "seconds") if key in parts}
        return ScoreMatrix(parts["scores"], parts["labels"], **optional, name=Path(path).stem)
