"""Everything that needs a real GPU, in one run of under nine minutes with no network."""
