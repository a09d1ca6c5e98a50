"""Fitted detectors as plain arrays, and the code that scores rows from them. It imports neither PyOD nor PyTorch.

Every sum is taken in a fixed order, in compiled loops rather than by BLAS, so a row gets the same score to the last
bit in any batch. Scoring changes no global state.
"""

# A model file names these classes, so all must be known before one is read.
from gpuens.detectors.frozen import (  # noqa: F401
    by_centres,
    by_histograms,
    by_kernels,
    by_neighbours,
    by_samples,
    networks,
    trees,
    wrappers,
)
