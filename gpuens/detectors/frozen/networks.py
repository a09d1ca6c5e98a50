"""The neural detectors as weights: deepsvdd, autoencoder and vae."""

from collections.abc import Callable

import numpy as np

from gpuens.detectors.frozen.arithmetic import product
from gpuens.detectors.frozen.batch import Batch, Fitted
from gpuens.storable import require, storable

#: By the names of PyTorch's modules, with their default settings.
ACTIVATIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Identity": lambda x: x,
    "ReLU": lambda x: np.maximum(x, 0),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "ELU": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "Tanh": np.tanh,
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Softmax": lambda x: np.exp(x - np.logaddexp.reduce(x, axis=1, keepdims=True)),
}


@storable
class Layer:
    """activation(row @ weights + bias). Batch normalisation is folded into the weights."""

    weights: np.ndarray
    bias: np.ndarray
    activation: str = "Identity"

    def __post_init__(self) -> None:
        require(self.activation in ACTIVATIONS, f"the activation {self.activation} is unknown")


@storable
class Network(Fitted):
    """The output's squared distance from a `centre` or, without one, its distance from the standardised row."""

    shift: np.ndarray
    scale: np.ndarray
    layers: tuple[Layer, ...]
    centre: np.ndarray | None = None

    def scores(self, batch: Batch) -> np.ndarray:
        given = values = (batch.rows - self.shift) / self.scale
        for layer in self.layers:
            values = ACTIVATIONS[layer.activation](product(values, layer.weights) + layer.bias)
        if self.centre is None:
            return np.sqrt(np.square(values - given).sum(axis=1))
        return np.square(values - self.centre).sum(axis=1)
