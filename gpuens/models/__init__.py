"""Models for new rows: a preparation, members and a combiner, with their file."""
