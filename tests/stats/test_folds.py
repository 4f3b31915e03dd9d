"""Intervals under folds, held to probes that are really fitted."""

import pytest
from scipy import stats
from stats.fitted import DESIGNS, errors, power

from sweeper.stats import noise

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    "title", ["a weak signal", "the best of 4 layers, a class of 12%, dialogs"]
)
def test_without_an_effect_verdicts_are_rare_and_intervals_hold(title):
    sweeps = 30 if "layers" in title else 100
    assert max(errors(DESIGNS[title], sweeps)) <= stats.binom.ppf(0.95, sweeps, 0.05) / sweeps


def test_an_interval_that_takes_the_examples_as_independent_misses_too_often(monkeypatch):
    monkeypatch.setattr(noise, "SHARED_TRAINING", 1)
    assert errors(DESIGNS["a weak signal"], 100)[1] > 0.09


def test_a_clear_effect_is_found():
    assert power(DESIGNS["a weak signal"], 20)[1] >= 0.75
