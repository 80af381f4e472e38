"""What a round of AdaBoost or gradient boosting asks of the emulated GPU."""

ONE_GRAPH = {"syncs": 0, "array operations": 0, "allocations": 0, "direct launches": 0, "graph launches": 1}


def cost_of_a_round(emulator, fit):
    """What a third round adds to the counts of `fit(n_rounds)`."""
    counts = []
    for n_rounds in (2, 2, 3):  # the first fit also checks the GPU
        emulator.counts.clear()
        assert len(fit(n_rounds)) == n_rounds
        counts.append(emulator.counts.copy())
    return {name: counts[2][name] - counts[1][name] for name in ONE_GRAPH}
