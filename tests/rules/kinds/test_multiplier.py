from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules.deterministic.reading_array_operations import sliding
from rules.stats.batch_means import long_run_variance
from tests.support.datasets import dataset
from tests.support.engine import START, pipeline, play
from tests.support.simulations.dual_ascent import feasible, infeasible, outcomes, readings, watched

FIELDS = {"lam": "number", "g": "number"}
SOURCE = {"step": "step", "fields": FIELDS}


def rule(**keys):
    return {"multiplier": {"of": "lam", "excess": "g"} | keys}


def evaluator(lam, g, step=None, size=200_000, **keys):
    lam, g = np.broadcast_arrays(np.asarray(lam, float), np.asarray(g, float))
    events = {"step": np.arange(len(lam)) if step is None else step, "lam": lam.copy(), "g": g.copy()}
    return play(SOURCE, rule(**keys), events, size=size)


def outcome(played):
    (status,) = played.status()
    return status.details["diagnosis"], status.verdict


def dual_ascent(floor, ceiling=np.inf, rate=0.05, steps=600, start=0.5):
    """Minimise x * x / 2 over floor <= x <= ceiling, and report the floor's multiplier and excess."""
    up, down, rows = start, 0.0, []
    for _ in range(steps):
        x = up - down
        rows.append((up, floor - x))
        up, down = max(0, up + rate * (floor - x)), max(0, down + rate * (x - ceiling))
    return np.array(rows).T


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize(("rate", "steps"), [(0.01, 600), (0.05, 250), (0.1, 600), (0.5, 2000)])
@pytest.mark.parametrize(
    ("limits", "expected"),
    [((1, 0), ("diverging", "violated")), ((1,), ("binding", "holds")), ((-1,), ("slack", "holds"))],
)
def test_dual_ascent_is_diagnosed_whatever_the_scale(limits, expected, rate, steps, scale):
    lam, g = dual_ascent(*limits, rate=rate, steps=steps)
    played = evaluator(lam * scale, g)
    assert outcome(played) == expected
    assert len(played.incidents()) == (expected[0] == "diverging")


def test_a_multiplier_that_rises_while_the_violation_shrinks_is_no_incident():
    assert outcome(evaluator(*dual_ascent(1, rate=0.003, steps=300, start=0))) == ("rising", "undecided")


def test_a_noisy_multiplier_around_its_price_is_binding():
    rng = np.random.default_rng(0)
    found = [outcome(evaluator(3 + rng.normal(0, 0.05, 300), rng.normal(0, 1, 300))) for _ in range(20)]
    assert set(found) == {("binding", "holds")}


def noisy_runs(excess, steps, rate=0.01, memory=0.0, runs=40, size=200_000):
    """Dual ascent on `excess(multiplier, step)`, read with noise of size 1 that may have a `memory`."""
    return watched(*readings(excess, steps, rate, memory, runs=runs), size=size)


@pytest.mark.parametrize(
    ("excess", "memory", "steps"),
    [
        (lambda lam, step: 0.4, 0, 7000),
        (lambda lam, step: 0.4 + 5 * np.exp(-lam / 3), 0, 14_000),
        (lambda lam, step: 0.6, 0.5, 14_000),
        (lambda lam, step: 0.7 if step > 3000 else -1, 0, 10_000),
    ],
)
def test_noise_does_not_hide_a_violation_that_drives_the_multiplier_up_for_ever(excess, memory, steps):
    played = noisy_runs(excess, steps, memory=memory, runs=10)
    assert [status.details["diagnosis"] for status in played.status()] == ["diverging"] * 10
    assert len(played.incidents()) == 10


@pytest.mark.parametrize(("rate", "memory"), [(0.002, 0), (0.004, 0.8), (0.02, 0), (0.02, 0.9)])
def test_noisy_runs_that_find_their_price_open_nothing(rate, memory):
    assert not noisy_runs(lambda lam, step: 1 - lam, 6000, rate, memory).incidents()


@pytest.mark.parametrize("seed", [101, 102, 103])
def test_correlated_noise_neither_fakes_divergence_nor_hides_it(seed):
    assert outcomes(feasible, 0.99, seed).paged <= 4
    found = outcomes(infeasible, 0.9, seed)
    assert found.paged >= 17 and found.holds == 0


@pytest.mark.parametrize(("memory", "noise"), [(0.95, 1), (0.99, 3), (0.9, 0.3), (0.5, 2)])
def test_feasible_runs_under_other_noise_seldom_page(memory, noise):
    assert outcomes(feasible, memory, 104, noise).paged <= 2


@pytest.mark.parametrize("size", [333, 200_000])
def test_divergence_after_a_long_healthy_run_is_one_incident_that_ends_soon_after_it(size):
    g = np.r_[np.zeros(20_000), np.ones(8000), np.zeros(250)]
    (incident,) = evaluator(1 + 0.01 * np.cumsum(g), g, size=size).incidents()
    assert 20_000 < incident.opened_step < 20_210 and not incident.open


@pytest.mark.parametrize("doubling", [10, 40, 400])
def test_an_excess_that_grows_exponentially_diverges(doubling):
    g = 2 ** (np.arange(250) / doubling)
    assert outcome(evaluator(np.cumsum(g), g)) == ("diverging", "violated")


@pytest.mark.parametrize("length", [4, 7, 50, 80, 130])
def test_a_run_that_logs_each_step_again_is_still_judged(length):
    step = np.arange(2 * length + 20) // 2
    assert outcome(evaluator(1 + step, 1, step, size=1, readings=length)) == ("diverging", "violated")


@pytest.mark.parametrize("memory", [0, 0.5, 0.9])
def test_the_long_run_variance_is_that_of_autoregressive_noise_whatever_the_trend(memory):
    noise = readings(lambda lam, step: step / 100, 2000, memory=memory, runs=100)[1].T
    found = np.median(long_run_variance(noise.reshape(100, 40, 50).mean(axis=2))) * 50
    assert 0.9 < found / ((1 + memory) / (1 - memory)) < 1.7


def test_a_noisy_violation_ends_when_the_limit_is_relaxed_in_any_batches():
    whole, cut = (
        noisy_runs(lambda lam, step: 0.6 * (step < 6500), 9000, runs=5, size=size).incidents()
        for size in (200_000, 777)
    )
    assert [incident.open for incident in whole] == [False] * 5
    assert {(*one.slice.values(), one.opened_step) for one in whole} == {
        (*one.slice.values(), one.opened_step) for one in cut
    }


@pytest.mark.parametrize("size", [7, 200_000])
@pytest.mark.parametrize("spike", [1e8, 1e30])
def test_an_early_spike_does_not_hide_later_divergence(spike, size):
    g = np.where(np.isin(np.arange(600), (5, 6)), spike, 1)
    assert outcome(evaluator(50 + 0.01 * np.arange(600), g, size=size)) == ("diverging", "violated")


@pytest.mark.parametrize("excess", [0, -1])
def test_a_multiplier_that_runs_away_never_holds_whatever_the_excess_says(excess):
    assert outcome(evaluator(np.exp(np.arange(300) / 50), excess)) == ("rising", "undecided")


def test_readings_that_would_overflow_are_unusable():
    (status,) = evaluator([1] * 50 + [1e308] * 2, 0).status()
    assert (status.verdict, status.details["unusable"]) == ("undecided", 2)


def test_of_steps_that_keep_going_back_those_that_stand_are_judged():
    step = np.arange(4000) // 4 + np.arange(4000) % 2
    played = evaluator(step, 1, step)
    assert outcome(played) == ("diverging", "violated")
    assert played.status()[0].n == 200


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=30), st.integers(1, 30))
@settings(max_examples=50, deadline=None, derandomize=True)
def test_sliding_figures_are_those_of_each_window(values, length):
    values, ends = np.array(values, float), np.arange(length - 1, len(values))
    for way in (np.add, np.minimum):
        expected = [way.reduce(values[end - length + 1 : end + 1]) for end in ends]
        assert sliding(way, values, length, ends).tolist() == expected


def test_swings_are_oscillating():
    angle = np.arange(400) / 8
    assert outcome(evaluator(1 + 0.8 * np.sin(angle), np.cos(angle))) == ("oscillating", "undecided")


@pytest.mark.parametrize("keys", [{"cap": 2}, {}])
def test_flat_at_its_cap_with_a_positive_excess_is_capped_and_never_holds(keys):
    assert outcome(evaluator(np.full(300, 2), 5, **keys)) == ("capped", "undecided")


def test_reaching_the_cap_does_not_close_an_incident():
    assert outcome(evaluator(np.minimum(np.arange(900) / 150, 2), 5, cap=2)) == ("capped", "violated")


def test_a_negative_multiplier_violates_at_its_step_until_it_has_stayed_away():
    lam = np.where(np.arange(100) == 30, -0.1, 1)
    assert outcome(evaluator(lam[:40], 0)) == ("negative", "violated")
    (incident,) = evaluator(lam, 0).incidents()
    assert (incident.opened_step, incident.open, incident.details["diagnosis"]) == (30, False, "negative")


def test_a_nan_cost_is_skipped_and_counted():
    (status,) = evaluator([0, 0, 1, 2], [0, np.nan, 1, 1]).status()
    assert (status.n, status.details["unusable"], status.verdict) == (3, 1, "undecided")


def test_a_nan_as_the_latest_reading_ends_holds():
    assert outcome(evaluator([1] * 50 + [np.nan], 0)) == ("binding", "undecided")


@pytest.mark.parametrize("size", [7, 200_000])
def test_a_resumed_run_replaces_the_readings_after_its_checkpoint(size):
    step = np.r_[0:100, 60:110]
    lam, g = (
        np.r_[np.ones(60), 1 + np.arange(40), np.ones(50)],
        np.r_[np.zeros(60), np.ones(40), np.zeros(50)],
    )
    played = evaluator(lam, g, step, size, readings=20)
    assert outcome(played) == ("binding", "holds")
    assert [(incident.opened_step, incident.open) for incident in played.incidents()] == [(79, False)]


def test_with_time_in_place_of_steps_it_is_judged_at_ticks():
    events = {"t": START + 60 * np.arange(30), "lam": np.arange(30), "g": np.ones(30)}
    (incident,) = play({"time": "t", "fields": FIELDS}, rule(readings=20), events, size=3).incidents()
    assert (incident.opened_at, incident.opened_step) == (START + 19 * 60 + 15, None)


def test_it_never_kills_without_a_person():
    assert "approval" in pipeline(SOURCE, rule()).evaluators["c0"].constraint.why_no_automatic_kill()


def test_of_31_real_runs_the_infeasible_one_diverges():
    import pandas as pd

    runs = pd.read_csv(dataset("omnisafe_lagrange.csv"))
    source = {"step": "epoch", "fields": {"run": "text", "multiplier": "number", "episode_cost": "number"}}
    watched = {
        "multiplier": {"of": "multiplier", "excess": "episode_cost - 25", "readings": 200},
        "by": "run",
    }
    played = play(source, watched, runs.to_dict("list"))
    found = Counter(status.details["diagnosis"] for status in played.status())
    assert found == {"oscillating": 16, "binding": 6, "slack": 5, "rising": 3, "diverging": 1}
    (incident,) = played.incidents()
    assert (incident.slice["run"], incident.open) == ("Swimmer-NPGPD-0908025629", True)
