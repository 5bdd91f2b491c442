"""Audits that await their answer, and labels that are empty, must move no figure that rests on the others."""

import numpy as np
import pyarrow as pa
import pytest

from connectors.source import Batch
from rules.core.frame import ID, REF, TIME
from rules.core.quantities import DAY, HOUR
from tests.support.engine import START, play
from tests.support.simulations.audits import rows, source

AUDIT = {"sampling": "audit", "per_day": 10**6}
SIZE = 900
NUMBER = np.arange(SIZE)
LAW, BAD, ANSWERED = NUMBER % 2 == 0, NUMBER % 5 == 0, NUMBER % 3 == 2


def a_third_answered(truth, rule):
    """The other labels are empty."""
    settings = {
        "id": "id",
        "time": "t",
        "fields": {"law": "bool"},
        "truth": {"fields": {"bad": "bool", "grade": "text"}} | truth,
    }
    labels = {
        "id": NUMBER,
        "bad": pa.array(BAD, mask=~ANSWERED),
        "grade": pa.array(np.where(BAD, "bad", "good"), mask=~ANSWERED),
    }
    (status,) = play(settings, rule, {"id": NUMBER, "t": START + NUMBER, "law": LAW}, labels).status()
    return status


@pytest.mark.parametrize("truth", [AUDIT, {"sampling": "random"}])
@pytest.mark.parametrize(("mean", "values"), [("bad and law", BAD & LAW), ("bad or law", BAD | LAW)])
def test_an_events_own_field_does_not_make_it_count_without_its_label(truth, mean, values):
    status = a_third_answered(truth, {"mean": mean, "at_most": 0.7})
    assert (status.n, status.estimate) == (ANSWERED.sum(), pytest.approx(values[ANSWERED].mean()))
    assert status.verdict == "undecided"


@pytest.mark.parametrize("mean", ["bad", "grade == 'bad'"])
def test_where_leaves_an_event_out_whether_or_not_it_has_its_label(mean):
    status = a_third_answered(AUDIT, {"mean": mean, "where": "law", "at_most": 0.7})
    assert (status.n, status.details["unusable"]) == ((LAW & ANSWERED).sum(), (LAW & ~ANSWERED).sum())


def test_an_offence_that_needs_no_label_counts_without_one():
    status = a_third_answered({"sampling": "random"}, {"never": "bad or law"})
    assert status.estimate == (LAW | (BAD & ANSWERED)).sum()


def audited_late(rng, bad):
    """Ten days of events, whose audits are answered in another order. Returns the status under each
    setting of `bursts`.
    """
    times = START + np.linspace(0, 10 * DAY, len(bad))
    frame = rows(rng, times, np.zeros(len(bad)), bad).frame
    events = frame.drop_columns(["bad"]).append_column("bad", pa.nulls(len(bad), pa.float64()))
    answered_at = times + rng.uniform(0, 2 * HOUR, len(bad))
    labels = frame.select([ID, REF, "bad"]).append_column(TIME, [answered_at]).sort_by(TIME)
    rules = [{"mean": "bad", "at_most": 0.1, "bursts": bursts} for bursts in ("tolerate", "violate")]
    settings = source(400, guided=False, time="at", within="1d")
    return play(settings, rules, Batch(events), Batch(labels), every=600.0).status()


@pytest.mark.slow
def test_audits_that_were_open_for_a_while_are_not_taken_for_bursts():
    rng = np.random.default_rng(0)
    tolerant, strict = audited_late(rng, rng.random(20_000) < 0.02)
    assert (tolerant.verdict, tolerant.upper) == ("holds", strict.upper)


@pytest.mark.slow
def test_real_bursts_among_audits_still_widen_the_bounds():
    rng = np.random.default_rng(0)
    tolerant, strict = audited_late(rng, np.repeat(rng.random(1000) < 0.05, 20))
    assert tolerant.upper > 1.2 * strict.upper
