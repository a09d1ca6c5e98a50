"""Choosing an ensemble with labels, and estimating how well it will do on new rows."""
