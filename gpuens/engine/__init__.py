"""A score matrix and subsets in; AUCs or their summaries out."""
