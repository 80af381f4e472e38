"""Models of every family, restated for other programs."""
