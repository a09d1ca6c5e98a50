"""Reading tables and labels, the train and test split, and the score matrix."""
