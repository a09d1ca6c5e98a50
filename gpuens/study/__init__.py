"""Studies: sweeps cut into units, their results on disk, and ways to resume, shard and merge them."""
