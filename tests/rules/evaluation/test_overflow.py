"""Retired slices make room for new ones, and the overflow is kept by version."""

import numpy as np
import pytest

from rules.core.frame import KNOWN
from rules.core.quantities import DAY, HOUR
from rules.evaluation.series_expiry import SeriesExpiry
from rules.model.slice_numbering import MOST_OVERFLOWS, slot_cost
from rules.model.statuses_and_incidents import OVERFLOW
from tests.support.engine import START, play

SOURCE = {"time": "t", "version": "model", "fields": {"model": "text", "tenant": "text", "bad": "bool"}}
RULE = {"mean": "bad", "at_most": 0.02, "by": "tenant", "max_slices": 100}


def versions(*releases, tenants=10):
    """Each release is its day, its version and its rate of harm, and serves every tenant 30 times."""
    rng, count = np.random.default_rng(3), 30 * tenants
    return [
        {
            "t": START + day * DAY + n,
            "model": model,
            "tenant": f"t{n % tenants}",
            "bad": bool(rng.random() < rate),
        }
        for day, model, rate in releases
        for n in range(count)
    ]


RETIRED = [(number, f"v{number}", 0) for number in range(1, 11)]


@pytest.mark.parametrize("keys", [{}, {"retire_after": "1h"}])
def test_a_new_version_takes_the_slots_of_retired_ones_however_the_input_is_cut(keys):
    events = versions(*RETIRED, (10.5 if keys else 19, "v11", 0.9))
    whole, cut = (play(SOURCE | keys, RULE, events, size=size) for size in (10_000, 170))
    assert {(one.slice["model"], one.slice["tenant"]) for one in whole.incidents()} == {
        ("v11", f"t{n}") for n in range(10)
    }
    assert whole.incidents() == cut.incidents()


@pytest.mark.parametrize("seed", range(4))
def test_which_slices_have_a_slot_does_not_depend_on_how_the_input_is_cut(seed):
    rng = np.random.default_rng(seed)
    events = versions(
        *((day, f"v{rng.integers(12)}", 0) for day in np.sort(rng.uniform(0, 40, 25))), tenants=2
    )
    whole, cut = (play(SOURCE, RULE | {"max_slices": 12}, events, size=size).status() for size in (9999, 45))
    assert [(one.slice, one.n, one.upper) for one in whole] == [(one.slice, one.n, one.upper) for one in cut]


@pytest.mark.slow
@pytest.mark.parametrize("rule", [RULE, {"never": "bad", "window": "1h"}])
@pytest.mark.parametrize("most", [16, 60])
def test_a_replay_skips_only_the_sweeps_that_change_nothing(monkeypatch, rule, most):
    rng, jobs = np.random.default_rng(most), np.arange(150).repeat(12)
    times = START + rng.uniform(0, 40 * HOUR, 150)[jobs] + rng.uniform(0, HOUR / 2, len(jobs))
    order = np.argsort(times)
    events = {"t": times[order], "job": (jobs[order] % 120).astype(str), "bad": jobs[order] % 9 == 0}
    source = {"time": "t", "retire_after": "1h", "fields": {"job": "text", "bad": "bool"}}

    def results():
        played = play(source, rule | {"by": "job", "max_slices": most}, events, size=700)
        return played.incidents(), played.status()

    def every_sweep(self, frame, reached):
        first, last = (frame[KNOWN][at].as_py() for at in (0, -1))
        return np.arange(self._early.after(first if reached == -np.inf else reached), last, HOUR / 2).tolist()

    skipping = results()
    monkeypatch.setattr(SeriesExpiry, "sweeps_among", every_sweep)
    assert skipping[0] and skipping == results()


def test_a_retired_version_with_an_open_incident_keeps_its_slots():
    played = play(SOURCE, RULE, versions((0, "v0", 0.9), *RETIRED[:9], (19, "v11", 0)))
    assert [one.slice["model"] for one in played.status() if one.verdict == "violated"] == ["v0"] * 10


def test_a_version_in_the_overflow_is_not_mixed_with_another():
    live = [(number / 100, f"v{number}", 0) for number in range(1, 14)]
    played = play(SOURCE, RULE, versions(*live, (0.2, "v14", 0.5), (0.2, "v15", 0)))
    assert [one.slice for one in played.incidents()] == [{"model": "v14", "tenant": OVERFLOW}]
    pooled = {one.slice["model"]: one.verdict for one in played.status() if one.slice["tenant"] == OVERFLOW}
    assert pooled == dict.fromkeys(["v11", "v12", "v13", "v15"], "undecided") | {"v14": "violated"}


def test_endless_versions_make_a_bounded_number_of_series():
    events = [{"t": START + n, "model": f"v{n}", "tenant": "t", "bad": False} for n in range(1000)]
    statuses = play(SOURCE, RULE, events).status()
    assert len(statuses) == 100 + MOST_OVERFLOWS + 1 and sum(one.n for one in statuses) == 1000


@pytest.mark.parametrize("most", [1, 7, 1000])
def test_all_slots_together_spend_no_more_than_the_budget(most):
    assert 0.99 < (1 / slot_cost(np.arange(most + MOST_OVERFLOWS + 1), most)).sum() <= 1
