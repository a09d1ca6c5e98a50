"""From a labelled table to a score matrix: detector specifications, isolated workers and the column cache."""
