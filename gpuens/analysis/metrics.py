"""How well one column of scores finds the anomalies. Rows with equal scores are never put in an order."""

import numpy as np

METRIC_NAMES = {"auc": "AUC", "ap": "AP", "precision_at_n": "P@n"}


def chance(metric: str, anomaly_rate: float) -> float:
    """Return what a random guess is worth."""
    return 0.5 if metric == "auc" else anomaly_rate


def measure(scores: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    """Return AUC, average precision, and precision at n.

    Precision at n is the share of anomalies among the n highest scores, n being the number of anomalies. Rows that tie
    across that cut share the places left.
    """
    _, level = np.unique(-scores, return_inverse=True)  # 0 for the highest score
    rows, anomalies = np.bincount(level), np.bincount(level, labels)
    normals, n = rows - anomalies, anomalies.sum()
    normals_beaten = normals.sum() - normals.cumsum() + normals / 2
    places = np.clip(n - (rows.cumsum() - rows), 0, rows)
    return {
        "auc": float((anomalies * normals_beaten).sum() / (n * normals.sum())),
        "ap": float((anomalies * anomalies.cumsum() / rows.cumsum()).sum() / n),
        "precision_at_n": float((places * anomalies / rows).sum() / n),
    }
