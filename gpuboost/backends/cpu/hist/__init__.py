"""The stages of the level loop: by histograms, or by a sweep of a sparse table's entries."""
