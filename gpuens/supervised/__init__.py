"""Supervised outlier detection: Rotation Forest, the stack of Abro et al. (2020), and their evaluation."""
