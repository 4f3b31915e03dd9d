"""Each verdict is rare without a true effect, and usual with a clear one."""

import numpy as np
import pytest
from scipy import stats
from stats.simulated import DESIGNS, correlation, false_alarms, power, two_methods

from sweeper.report.analysis import Analysis
from sweeper.report.tables import frames
from sweeper.stats.intervals import Intervals, usual_variances
from sweeper.stats.noise import Noise, Seeds


@pytest.mark.parametrize("title", DESIGNS)
def test_without_an_effect_a_verdict_comes_at_most_about_one_time_in_twenty(title):
    sweeps = 20 if title.startswith(("20", "bold")) else 60
    assert false_alarms(DESIGNS[title], sweeps) <= stats.binom.ppf(0.95, sweeps, 0.05) / sweeps


@pytest.mark.parametrize("title", DESIGNS)
def test_a_clear_effect_is_found(title):
    assert power(DESIGNS[title], 3 if title.startswith(("20", "bold")) else 20) >= 0.75


def test_the_intervals_hold_together_also_where_the_effects_are_real():
    rng, sweeps = np.random.default_rng(0), 20
    tables = (frames.comparisons(Analysis(two_methods(rng, 25, tasks=20))) for _ in range(sweeps))
    missed = sum(not ((rows.low <= 25) & (rows.high >= 25)).all() for rows in tables)
    assert missed <= stats.binom.ppf(0.95, sweeps, 0.05)


@pytest.mark.parametrize("runs", [2, 3, 5])
@pytest.mark.parametrize("noisy", [0.02, 0.2, 1])
def test_the_p_values_hold_where_welchs_do_not(runs, noisy):
    """In that share of 10,000 true ties, one side's seeds move it four times as far as the rest."""
    rng = np.random.default_rng(0)
    variances = np.where(rng.random(10_000) < noisy, 16, 0.1)
    sizes = rng.normal(0, np.sqrt(1 + variances))
    seen = runs * variances * rng.chisquare(runs - 1, len(sizes)) / (runs - 1)
    noises = [
        Noise(size, 1, 500, (Seeds("probe seeds", (), variance, runs),))
        for size, variance in zip(sizes, seen, strict=True)
    ]
    p = Intervals(noises, usual_variances(noises)).p_values()
    for level in (0.05, 0.005, 0.0005):
        assert np.sum(p < level) <= stats.binom.ppf(0.99, len(p), 1.2 * level)


@pytest.mark.parametrize("design", [{"count": 2, "seeds": 5}, {"count": 4, "twins": True}], ids=str)
def test_seeds_and_twins_never_make_too_few_models_enough(design):
    assert power(correlation(**design), 10) == 0
