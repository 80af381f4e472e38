"""Properties: tests that Hypothesis runs on many problems, and shrinks to a simple one when they fail."""

from functools import wraps
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

# An example is one string, with a byte for each pick. Given a draw for each, Hypothesis spends two examples
# of three on near copies of an earlier one, and a fit is too slow for that.
_MAX_PICKS = 80


class Draws:
    """The source of one problem: `pick` for its shape and parameters, and `random` for its bulk."""

    def __init__(self, seed, sample=None):
        self.seed, self.random = seed, np.random.default_rng(seed)
        self._sample = sample or (lambda choices: choices[self.random.integers(len(choices))])

    def pick(self, *choices):
        """Put the simplest first, since a failure shrinks towards it."""
        return self._sample(choices)


def for_all_draws(n_examples, n_slow):
    """Make a property of a test that takes `draws`. The examples of one run are those of the next."""

    def decorate(test):
        runs = [
            pytest.param((0, n_examples), id="few"),
            pytest.param((1, n_slow), id="many", marks=pytest.mark.slow),
        ]

        @pytest.mark.parametrize("draws", runs)
        @wraps(test)
        def run(*, draws, **fixtures):
            search = _with_hypothesis if find_spec("hypothesis") else _with_numpy
            search(lambda each: test(draws=each, **fixtures), *draws)

        return run

    return decorate


def _with_hypothesis(check, seed, n_examples):
    import hypothesis
    from hypothesis import strategies
    from hypothesis.configuration import set_hypothesis_home_dir

    set_hypothesis_home_dir(Path(__file__).parent / "__pycache__" / "hypothesis")

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=n_examples,
        derandomize=True,
        database=None,
        deadline=None,
        phases=["generate", "shrink"],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.binary(min_size=_MAX_PICKS, max_size=_MAX_PICKS))
    def holds(source):
        unread = list(source)

        def sample(choices):
            choice = choices[unread.pop(0) * len(choices) // 256]
            hypothesis.note(f"Picked {choice!r:.100}")
            return choice

        check(Draws(sample(range(256)), sample))

    holds()


def _with_numpy(check, seed, n_examples):
    """A GPU host cannot install Hypothesis, and it is there that comparing the backends matters most."""
    for example in range(n_examples):
        print("Draws of seed", own_seed := 1000 * seed + example)
        check(Draws(own_seed))
