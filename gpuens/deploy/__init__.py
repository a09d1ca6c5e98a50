"""From scores or a labelled table to a frozen ensemble: combining, selection, saved models and prediction."""
