"""The bounds of an interval cover the truth, and figures are shown with enough digits to be true."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from monitor.presentation.phrases import show_bounds, show_figure
from rules.core.sorted_runs import run_starts
from rules.kinds.quantile.interval_history import binned, quantile_bounds
from rules.model.constraint import Limit
from rules.model.interval_history import Terms, mean_bounds

INTERVALS, EVENTS = 1_000, 200


def coverage(bounds, truth):
    return np.mean((bounds[0] <= truth) & (truth <= bounds[1]))


@pytest.mark.parametrize("case", ["rate", "rare and large", "weighted"])
def test_the_bounds_of_a_mean_cover_it_in_about_95_of_100_intervals(case):
    rng, size = np.random.default_rng(0), INTERVALS * EVENTS
    value, truth = (rng.random(size) < 0.2).astype(float), 0.2
    weight = np.ones(size)
    if case == "rare and large":
        value, truth = np.where(rng.random(size) < 0.005, 0.9, 0.001), 0.005 * 0.9 + 0.995 * 0.001
    elif case == "weighted":
        chance = rng.choice([0.1, 1], size)
        weight = (rng.random(size) < chance) / chance
    terms = Terms(np.sign(weight), weight * value, weight, weight * value**2, weight**2)
    bounds = mean_bounds(0, 1, terms, np.arange(size) % EVENTS == 0)
    assert coverage(bounds, truth) > 0.93 and np.median(bounds[1] - bounds[0]) < 0.3


def test_the_bounds_of_a_quantile_cover_it_and_a_p99_of_few_events_has_no_upper_one():
    values = np.sort(np.random.default_rng(0).lognormal(0, 1, (INTERVALS, EVENTS))).ravel()
    terms, starts = binned(values, values, np.ones(len(values))), run_starts(np.arange(len(values)) // EVENTS)
    assert 0.93 < coverage(quantile_bounds(0.9, terms, starts), np.exp(1.2816)) < 0.995
    assert np.isnan(quantile_bounds(0.99, terms, starts)[1]).all()


@pytest.mark.parametrize(
    ("lower", "upper", "limit", "shown"),
    [
        (0.100004, 0.387, 0.1, "10.0004% to 38.7%"),
        (2.27e-8, 0.03, 0.1, "0% to 3%"),
        (2.27e-8, 0.03, 0, "0.00000227% to 3%"),
        (0.05, 0.09996, 0.1, "5% to 9.996%"),
    ],
)
def test_bounds_have_the_digits_that_their_limit_needs(lower, upper, limit, shown):
    assert show_bounds(lower, upper, True, limit=Limit(None, limit)) == shown


@given(st.integers(1, 99_999), st.floats(1e-6, 0.5), st.sampled_from([-1, 1]))
def test_a_figure_is_never_shown_on_the_wrong_side_of_its_limit(limit, distance, side):
    text = show_figure(limit * (1 + side * distance), False, Limit(None, limit))
    assert side * (float(text.replace(",", "")) - limit) > 0
