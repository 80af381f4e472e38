"""From what users pass to checked, binned tables."""
