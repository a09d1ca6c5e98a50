"""`detect`: the odd rows of a table without labels."""
