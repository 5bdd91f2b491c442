"""A proof says when it rests on missing or out-of-range values, and the first clean one is reported."""

import numpy as np
import pytest

from rules.migrations.format2 import series_tables_become_segments
from rules.migrations.format2.doubts_replace_tainted_flag import upgrade_constraint
from rules.model.proof_doubts import Doubt
from rules.model.statuses_and_incidents import Transition
from rules.state import Columns, Records, dump_all, pack, under
from tests.support.engine import START, play

FIELDS = {"x": {"type": "number", "range": [0, 1]}, "score": {"type": "number", "range": [0, 1]}, "g": "text"}
SOURCE = {"time": "t", "fields": FIELDS}
BOUNDED = {
    "mean": {"mean": "x", "at_most": 0.1},
    "mean from below": {"mean": "1 - x", "range": [0, 1], "at_least": 0.9},
    "quantile": {"quantile": {"of": "x", "q": 0.9}, "at_most": 0.5},
    "gap": {"gap": {"of": "x", "across": "g"}, "at_most": 0.05},
    "divergence": {"divergence": {"proxy": "score", "truth": "x"}, "at_most": 0.1},
}


def events(*phases):
    """Phases of (events, rate of 1, share of the 0s that go missing). In group `a`, all are 0."""
    rng = np.random.default_rng(1)
    rate, lost = (np.repeat([p[i] for p in phases], [p[0] for p in phases]) for i in (1, 2))
    x = (rng.random(len(rate)) < rate).astype(float)
    x[(x == 0) & (rng.random(len(rate)) < lost)] = np.nan
    return {"t": START + np.arange(len(x)), "x": x, "score": np.zeros(len(x)), "g": ["b"] * len(x)}


def with_control(columns):
    control = columns | {"x": np.zeros(len(columns["x"])), "g": ["a"] * len(columns["x"])}
    order = np.argsort(np.tile(columns["t"], 2), kind="stable")
    return {name: np.concatenate([columns[name], control[name]])[order] for name in columns}


def doubts(kind, *phases, size=200_000):
    """The doubts of each proof, in order."""
    rows = with_control(events(*phases)) if kind == "gap" else events(*phases)
    return told(play(SOURCE, BOUNDED[kind] | {"bursts": "violate"}, rows, size=size))


def told(played):
    """Of the doubts about the values, since others have their own tests."""
    news = [one for one in played.news if isinstance(one, Transition) and one.event != "closed"]
    return [one.incident.doubts & {Doubt.MISSING_VALUES, Doubt.OUT_OF_RANGE} for one in news]


@pytest.mark.parametrize("kind", BOUNDED)
def test_a_healthy_model_whose_good_values_go_missing_never_gets_a_clean_proof(kind):
    found = doubts(kind, (6000, 0.04, 0.9))
    assert found and all(one == {Doubt.MISSING_VALUES} for one in found)


@pytest.mark.parametrize("kind", BOUNDED)
def test_a_violation_that_missing_values_cannot_explain_gets_a_clean_proof(kind):
    assert doubts(kind, (3000, 0.3, 0))[0] == set()
    assert doubts(kind, (3000, 0.3, 0.1))[-1] == set()


@pytest.mark.slow
@pytest.mark.parametrize("kind", BOUNDED)
def test_the_first_clean_proof_is_reported_though_things_get_no_worse(kind):
    phases = (3000, 0.04, 0.97), (3000, 0.25, 0)
    found = doubts(kind, *phases)
    assert found[0] == {Doubt.MISSING_VALUES} and found[-1] == set()
    assert doubts(kind, *phases, size=700) == found


def test_labels_drawn_with_unequal_chances_count_missing_ones_at_their_best():
    truth = {"fields": {"x": FIELDS["x"]}, "sampling": "weighted", "probability": "p", "min_probability": 0.5}
    source = {"id": "id", "time": "t", "fields": {"g": "text", "p": "number"}, "truth": truth}
    columns = events((6000, 0.04, 0.9))
    x = ["?" if np.isnan(value) else str(value) for value in columns["x"]]
    rows = {"id": np.arange(6000), "t": columns["t"], "g": columns["g"], "x": x, "p": np.full(6000, 0.5)}
    found = told(play(source, BOUNDED["mean"], rows))
    assert found and all(one == {Doubt.MISSING_VALUES} for one in found)


def readings(*values):
    return [{"t": START + 60 * index, "x": value} for index, value in enumerate(values)]


@pytest.mark.parametrize(
    ("rule", "values", "reason"),
    [
        ({"never": "x"}, [7, 7, 0, 1, 1], Doubt.OUT_OF_RANGE),
        ({"value": "x", "at_most": 0.5}, [7, 7, 0.9, 0.9], Doubt.OUT_OF_RANGE),
        ({"value": "x", "at_most": 0.5, "for": "90s"}, [0.9, "?", "?", "?", 0.9, 0.9], Doubt.MISSING_VALUES),
        ({"total": "x", "at_most": 1.5, "window": "3m"}, [7, 1, 1, 1, 1, 1], Doubt.OUT_OF_RANGE),
        ({"total": "x", "at_most": 1.5}, [1, "?", 1, 1, 1], Doubt.MISSING_VALUES),
    ],
)
@pytest.mark.parametrize("size", [1, 100])
def test_a_kind_without_bounds_reports_its_first_clean_proof_once(rule, values, reason, size):
    source = {"time": "t", "fields": {"x": {"type": "number", "range": [-1, 1]}}}
    assert told(play(source, rule, readings(*values), size=size)) == [{reason}, set()]


def test_a_missing_amount_casts_no_doubt_on_an_overspent_budget_without_refunds():
    assert told(play(SOURCE, {"total": "x", "at_most": 1.5}, readings(1, "?", 1))) == [set()]


def test_an_incident_that_was_tainted_before_the_upgrade_still_needs_a_clean_proof():
    incidents, page = Records(), pack(rows=np.zeros(1024, [("told", float)]))
    incidents[3], incidents[1500] = {"tainted": False}, {"tainted": True}
    parts = dump_all(incidents=incidents) | {"evidence/state/0": page, "evidence/state/1": page}
    upgrade_constraint(parts, None, None)
    series_tables_become_segments.upgrade_constraint(parts, None, None)
    upgraded = Columns(told=0, doubted=0)
    upgraded.load(under("evidence/state", parts))
    assert np.flatnonzero(upgraded["doubted"]).tolist() == [1500]
