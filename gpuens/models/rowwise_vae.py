"""The row-wise VAE. It stands apart because importing it imports PyTorch."""

from typing import Any

import numpy as np
from pyod.models.vae import VAE


class MeanVAE(VAE):
    """Scores a row by its reconstruction from the latent mean, where PyOD draws a latent point at random."""

    def evaluating_forward(self, batch_data: Any) -> np.ndarray:
        mean, _ = self.model.encode(batch_data.to(self.device))
        return np.linalg.norm(batch_data.numpy() - self.model.decode(mean).cpu().numpy(), axis=1)
