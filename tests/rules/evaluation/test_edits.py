"""An edit never makes a clean proof out of older evidence, and new evidence always can."""

import numpy as np
import pytest

from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.evaluation.edits.editable_settings import Arming
from rules.evaluation.edits.kill_safeguard import EDIT_DOUBTS
from rules.model.proof_doubts import Doubt
from rules.model.statuses_and_incidents import Transition
from rules.wording.closing_reasons import LAPSED
from tests.support.engine import START, batch, pipeline

FIELDS = {"x": "bool", "y": "number", "score": "bool", "g": "text", "v": "text"}
SOURCE = {"version": "v", "fields": FIELDS}
AUTOMATIC, DRY_RUN = Arming("serving", "automatic", ("v",)), Arming("serving", "dry_run", ("v",))


class Running:
    """A live pipeline, saved after each tick and reloaded at each edit, or with `restarts` at each tick."""

    def __init__(self, rule, arming=AUTOMATIC, restarts=False, source=SOURCE):
        self.source, self.restarts, self.now, self.parts = source, restarts, START, {}
        self.rng = np.random.default_rng(2)
        self.edit(rule, arming)

    def edit(self, rule, arming=AUTOMATIC):
        self._load(rule, arming)
        return self._tick()

    def post(self, count, rate, version="v1", ticks=1):
        """Group `a` is always clean. Returns the transitions."""
        news = []
        for _ in range(ticks):
            if self.restarts:
                self._load(self.rule, self.arming)
            x = self.rng.random(count) < rate
            rows = {"x": x, "score": np.zeros(count, bool), "g": ["b"] * count, "v": [version] * count}
            if "gap" in self.rule:
                rows = {name: np.tile(column, 2) for name, column in rows.items()}
                rows["x"][count:], rows["g"][count:] = False, "a"
            self.take(rows | {"y": rows["x"].astype(float)})
            news += self._tick()
        return news

    def read(self, *readings):
        """One reading of the gauge `y` at each tick."""
        news = []
        for reading in readings:
            if self.restarts:
                self._load(self.rule, self.arming)
            self.take({"y": [float(reading)], "v": ["v1"]})
            news += self._tick()
        return news

    def take(self, rows, feed="events"):
        source = self.pipeline.source if feed == "events" else self.pipeline.source.labels()
        frame = stamped(batch(rows, source).frame, feed, self.now + 1)
        self.pipeline.take([Delivery(feed, frame, self.now + 1)])

    def doubts(self):
        """Of each open incident, as far as edits go."""
        return [incident.doubts & EDIT_DOUBTS for incident in self.pipeline.incidents()]

    def _load(self, rule, arming):
        self.rule, self.arming, self.pipeline = rule, arming, pipeline(self.source, rule, live=True)
        self.pending = self.pipeline.load(self.parts, self.now)
        self.pending += self.pipeline.follow_edits(dict.fromkeys(self.pipeline.declared, arming), self.now)

    def _tick(self):
        self.now += 15
        news, self.pending = [*self.pending, *self.pipeline.tick(self.now)], []
        self.parts = {
            name: blob for name, blob in (self.parts | self.pipeline.dump()).items() if blob is not None
        }
        return [one for one in news if isinstance(one, Transition)]


MEAN = {"mean": "x", "at_most": 0.02}
# A rule that a rate of 1% keeps, and an edit under which the same events break it.
TYPOS = {
    "mean": (MEAN, {"at_most": 0.002}),
    "a new side": (MEAN | {"at_most": 0.2}, {"at_least": 0.1}),
    "min_span": ({"mean": "x", "at_most": 0.002, "min_span": "1h"}, {"min_span": None}),
    "gap": ({"gap": {"of": "x", "across": "g"}, "at_most": 0.02}, {"at_most": 0.001}),
    "divergence": ({"divergence": {"proxy": "score", "truth": "x"}, "at_most": 0.02}, {"at_most": 0.002}),
    "total": ({"total": "x", "at_most": 1000}, {"at_most": 100}),
}


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize(("rule", "typo"), TYPOS.values(), ids=TYPOS)
def test_a_proof_that_an_edit_makes_from_older_evidence_has_a_doubt_and_lapses_with_it(rule, typo, restarts):
    running = Running(rule, restarts=restarts)
    assert running.post(10_000, 0.01, ticks=3) == []
    (opened,) = running.edit(rule | typo)
    assert running.post(1, 0, ticks=8) == []
    assert Doubt.EDIT in opened.incident.doubts and running.doubts() == [{Doubt.EDIT}]
    (closed,) = running.edit(rule) + running.post(1, 0)
    assert (closed.incident.key, closed.incident.closed_why) == (opened.incident.key, LAPSED)
    assert running.pipeline.status(running.now)[0].n >= 30_000


def test_a_larger_budget_of_false_alarms_is_such_an_edit():
    rule = {"mean": "x", "at_most": 0.02, "false_alarm": "0.0001% per 30d"}
    running = Running(rule)
    assert running.post(3000, 0.04) == []
    running.edit(rule | {"false_alarm": "20% per 1d"})
    running.post(1, 0)
    assert running.doubts() == [{Doubt.EDIT}]


GAUGE = {"value": "y", "at_most": 80}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("typo", [{"at_most": 8}, {"at_most": 8, "for": "30s"}, {"at_least": 70}])
def test_a_gauge_that_an_edit_puts_beyond_its_limit_has_a_doubt_until_it_breaks_the_old_one(typo, restarts):
    running = Running(GAUGE, restarts=restarts)
    running.read(60)
    running.edit(GAUGE | typo)
    running.read(60, 61, 59, 62)
    assert running.doubts() == [{Doubt.EDIT}]
    assert not running.read(90)[-1].incident.doubts and running.doubts() == [set()]


def test_so_has_one_whose_next_reading_comes_with_the_edit():
    running = Running(GAUGE)
    running.read(60)
    running._load(GAUGE | {"at_most": 8}, AUTOMATIC)
    assert [one.incident.doubts for one in running.read(60, 60)] == [{Doubt.EDIT}]


@pytest.mark.parametrize("first", [60, 75])
def test_a_gauge_that_has_been_within_its_edited_limit_breaks_it_without_a_doubt(first):
    running = Running(GAUGE)
    running.read(first)
    running.edit(GAUGE | {"at_most": 70})
    running.read(60, 75)
    assert running.doubts() == [set()]


@pytest.mark.parametrize("kind", ["mean", "gap", "total", "value", "quantile"])
def test_a_rename_in_the_same_edit_does_not_remove_the_doubt(kind):
    rule, typo = {
        "value": ({"value": "y + 1", "at_most": 5}, {"at_most": 0.5}),
        "quantile": ({"quantile": {"of": "y + 1", "q": 0.9}, "at_most": 5}, {"at_most": 0.5}),
    }.get(kind) or TYPOS[kind]
    running = Running(rule | {"name": "old"})
    running.post(10_000, 0.01, ticks=3)
    news = running.edit(rule | typo | {"name": "new"}) + running.post(1, 0, ticks=8)
    assert news[0].event == "opened" and Doubt.EDIT in news[0].incident.doubts


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("kind", ["mean", "gap", "divergence", "total"])
def test_new_evidence_alone_settles_the_doubt_of_an_edit(kind, restarts):
    rule, stricter = TYPOS[kind]
    running = Running(rule, restarts=restarts)
    running.post(10_000, 0.01, ticks=3)
    running.edit(rule | stricter)
    running.post(1, 0, ticks=8)
    assert running.doubts() == [{Doubt.EDIT}]
    news = running.post(10_000, 0.01, ticks=3)
    assert running.doubts() == [set()] and not news[-1].incident.doubts & EDIT_DOUBTS
    # A clean proof stands until a recovery is shown, and the second copy of the evidence is given up.
    assert kind == "total" or running.edit(rule) == []
    assert not running.pipeline.evaluators["c0"]._edits._collected().any()


@pytest.mark.parametrize(
    ("edit", "rate", "version"),
    [
        ({"at_most": 0.019}, 0.5, "v1"),
        ({"at_most": 0.03}, 0.05, "v1"),
        ({"at_most": 0.002}, 0.015, "v1"),
        ({"at_most": 0.002}, 0.015, "v2"),
        ({"runbook": "ask Ada", "max_slices": 500}, 0.04, "v1"),
    ],
    ids=[
        "the old limit is broken too",
        "looser",
        "new events suffice",
        "a new version",
        "no part in a proof",
    ],
)
def test_a_proof_that_does_not_need_the_edit_and_older_evidence_is_clean(edit, rate, version):
    running = Running(MEAN)
    running.post(200, 0)
    running.edit(MEAN | edit)
    opened = running.post(10_000, rate, version)[0]
    assert opened.event == "opened" and not opened.incident.doubts & EDIT_DOUBTS


def test_an_edit_that_was_undone_does_not_delay_a_real_proof():
    running = Running(MEAN)
    running.post(300, 0.03)
    running.edit(MEAN | {"at_most": 0.002})
    running.edit(MEAN)
    running.post(0, 0, ticks=8)
    opened = running.post(300, 0.04, ticks=30)[0]
    assert opened.event == "opened" and not opened.incident.doubts & EDIT_DOUBTS


VIOLATED = {
    "mean": MEAN,
    "quantile": {"quantile": {"of": "y", "q": 0.98}, "at_most": 0.5},
    "gap": TYPOS["gap"][0],
    "divergence": TYPOS["divergence"][0],
    "never": {"never": "x"},
    "total": {"total": "x", "at_most": 900},
    "value": {"value": "x", "at_most": 0.5, "for": "30s"},
}


@pytest.mark.slow
@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("rule", VIOLATED.values(), ids=VIOLATED)
def test_an_incident_from_before_arming_is_proved_again_by_new_events_only(rule, restarts):
    running = Running(rule, DRY_RUN, restarts)
    running.post(300, 1, ticks=4)
    (told,) = running.edit(rule)
    assert told.event == "worse" and Doubt.ARMED in told.incident.doubts
    running.post(1, 0)
    assert running.doubts() == [{Doubt.ARMED}]
    running.post(60, 1, ticks=4)
    assert running.doubts() == [set()]


def test_a_model_that_has_recovered_is_not_killed_by_arming_and_disarming_ends_the_doubt():
    running = Running(MEAN, DRY_RUN)
    running.post(1000, 0.5, ticks=2)
    running.edit(MEAN)
    running.post(100, 0.01, ticks=5)
    assert running.doubts() == [{Doubt.ARMED}]
    running.edit(MEAN, DRY_RUN)
    assert running.doubts() == [set()]


def test_a_calibrated_divergence_is_proved_again_against_its_first_reference():
    rule = {"divergence": {"proxy": "score", "truth": "x", "calibrate": 1000}, "at_most": 0.05}
    running = Running(rule, DRY_RUN, restarts=True)
    running.post(1000, 0.01)
    running.post(1000, 0.6)
    running.edit(rule)
    assert running.doubts() == [{Doubt.ARMED}]
    running.post(500, 0.6)
    assert running.doubts() == [set()]


def test_corrections_of_labels_from_before_arming_are_no_new_evidence():
    truth = {"fields": {"harmful": "bool"}, "sampling": "random", "within": "1d"}
    rule, ids = {"mean": "harmful", "at_most": 0.02}, np.arange(2000)
    running = Running(rule, DRY_RUN, source={"id": "id", "version": "v", "fields": FIELDS, "truth": truth})

    def label(some, harmful):
        running.take({"id": some, "harmful": np.full(len(some), harmful)}, "labels")
        running.post(0, 0)

    running.take({"id": ids, "v": ["v1"] * len(ids)})
    label(ids[:500], True)
    label(ids[500:1000], False)
    running.edit(rule)
    label(ids[500:510], True)
    label(ids[1000:1010], False)
    assert running.doubts() == [{Doubt.ARMED}]
    label(ids[1010:1100], True)
    assert running.doubts() == [set()]


def test_a_renamed_constraint_keeps_its_evidence_and_its_incident_opens_under_the_new_name():
    running = Running(MEAN | {"name": "old"})
    running.post(1000, 0.5)
    closed, opened = running.edit(MEAN | {"name": "new"})
    assert (closed.incident.name, closed.incident.closed_why) == ("old", "the constraint was renamed to new")
    assert (opened.event, opened.incident.name, opened.incident.proof) == (
        "opened",
        "new",
        closed.incident.proof,
    )
    assert running.edit(MEAN | {"name": "new"}) == [] and not [
        name for name in running.parts if "/old/" in name
    ]
    (status,) = running.pipeline.status(running.now)
    assert (status.name, status.verdict, status.n) == ("new", "violated", 1000)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_spent_budget_stays_open_when_by_is_added_but_no_longer_kills(restarts):
    rule = {"total": "y", "at_most": 100}
    running = Running(rule, DRY_RUN, restarts)
    running.take({"y": [60.0, 60.0], "g": ["a", "b"], "v": ["v1"] * 2})
    (opened,) = running._tick()
    news = running.edit(rule | {"by": ["g"]}) + running.post(5, 1, ticks=3)
    assert [(one.key, one.slice) for one in running.pipeline.incidents()] == [
        (opened.incident.key, {"v": "v1"})
    ]
    assert all(one.event == "worse" and one.incident.doubts for one in news)
    running.post(50, 1)
    assert [(one.key, one.slice["g"]) for one in running.pipeline.incidents()] == [(opened.incident.key, "b")]


def test_an_edit_of_drift_is_judged_after_an_earlier_doubt_of_one_field_was_lifted():
    """The second evidence then has unjudged counts of the other field, which need the main one's bins."""
    reference = {"from": "2026-01-01T00:00:00Z", "to": "2026-01-01T01:00:00Z"}
    source = {"version": "v", "time": "ts", "fields": FIELDS, "reference": reference}
    rule = {"drift": ["x", "y"], "at_most": 0.1, "bursts": "violate"}
    running = Running(rule, DRY_RUN, source=source)

    def post(count, rate, steps):
        for _ in range(steps):
            times, x = running.now + np.linspace(0, 600, count), running.rng.random(count) < rate
            running.now += 600
            running.take({"ts": times, "x": x, "y": running.rng.random(count), "v": ["v1"] * count})
            running._tick()

    post(300, 0.1, 8)
    post(300, 0.9, 4)
    running.edit(rule)
    assert running.doubts() == [{Doubt.ARMED}]
    post(25, 0.9, 12)
    assert running.doubts() == [set()]
    running.now += 7200
    running.edit(rule | {"at_most": 0.09})
    assert running.doubts() == [set()]
