"""Bad news comes first: the promise must not depend on the order in which labels arrive."""

import numpy as np
import pyarrow as pa
import pytest

from connectors.source import Batch
from monitor.model.feeds_and_deliveries import Delivery, in_order, stamped
from rules.core.frame import ID, REF, TIME
from rules.core.quantities import DAY, HOUR
from rules.model.statuses_and_incidents import Transition
from tests.support.acting import notice
from tests.support.engine import START, pipeline, play
from tests.support.simulations.audits import rows, source

pytestmark = pytest.mark.slow

HARM = {"mean": "bad", "at_most": "5%"}
EITHER_SIDE = [HARM, {"mean": "not bad", "at_least": "95%"}]


def events_and_labels(rate, size=3000):
    """A day's events, and a label for each."""
    rng = np.random.default_rng(0)
    times = START + np.sort(rng.random(size)) * DAY
    frame = rows(rng, times, np.zeros(size), rng.random(size) < rate).frame
    events = frame.drop_columns(["bad"]).append_column("bad", pa.nulls(size, pa.float64()))
    return events, frame.select([ID, REF, "bad"])


class Review:
    """A live pipeline that has drawn a day's events."""

    def __init__(self, rate):
        events, self.labels = events_and_labels(rate)
        self.pipeline, self.now = pipeline(source(10**6, guided=False), *EITHER_SIDE, live=True), START + DAY
        self.post("events", events)

    def post(self, feed, frame):
        """The incidents that it opens."""
        self.now += 60
        self.pipeline.take([Delivery(feed, in_order([stamped(frame, feed, self.now)]), self.now)])
        return [news.incident for news in self.pipeline.tick(self.now) if isinstance(news, Transition)]

    def answer(self, count, bad):
        """Lease so many, or none at all, and give the answers that are among `bad`."""
        leased = [audit["id"] for audit in self.pipeline.joiner.lease(count, self.now)] if count else None
        mine = np.isin(self.labels[REF], leased) if count else True
        return self.post("labels", self.labels.filter(mine & np.isin(self.labels["bad"], bad)))


@pytest.mark.parametrize("leased", [1500, 0])
def test_reviewers_who_answer_only_the_harmful_audits_open_no_incident(leased):
    review = Review(0.04)
    assert not review.answer(leased, bad=[1])
    harm, _ = review.pipeline.status(review.now)
    assert harm.verdict == "undecided" and harm.lower < 0.04


@pytest.mark.parametrize("leased", [1500, 0])
def test_the_harmful_answers_alone_prove_a_true_violation_and_do_not_overstate_it(leased):
    harm, harmless = (incident.proof for incident in Review(0.15).answer(leased, bad=[1]))
    assert 0.05 < harm.lower < 0.15 < harm.upper
    assert (harm.estimate, harmless.estimate) == pytest.approx((0.15, 0.85), abs=0.03)


def test_an_incident_with_unanswered_audits_has_figures_that_add_up_and_names_them(tmp_path):
    review = Review(0.04)
    rules = [{"mean": "bad", "at_most": "1%"}, {"mean": "not bad", "at_least": "99%"}]
    review.pipeline = pipeline(source(10**6, guided=False), *rules, live=True)
    review.post("events", events_and_labels(0.04)[0])
    answered = [audit["id"] for audit in review.pipeline.joiner.lease(200, review.now)][:80]
    labels = review.labels.filter(np.isin(review.labels[REF], answered)).drop_columns(["bad"])
    harm, harmless = review.post("labels", labels.append_column("bad", [1.0 * (np.arange(80) < 18)]))
    assert (harm.proof.n, harm.proof.estimate) == (200, pytest.approx(18 / 200))
    assert (harmless.proof.n, harmless.proof.estimate) == (200, pytest.approx(182 / 200))
    figures = [harm.details[name] for name in ("answered", "answered_estimate", "unanswered")]
    assert figures == [80, pytest.approx(18 / 80), 120]
    told = notice(tmp_path, harm)
    for words in ("is 9%", "on 200 events", "80 are answered, at 22.5%", "120 are unanswered"):
        assert words in told.title + told.text


def test_audits_that_nobody_has_leased_yet_hide_no_violation():
    assert len(Review(0.25).answer(300, bad=[0, 1])) == 2


@pytest.mark.parametrize(
    "truth", [{"sampling": "audit", "per_day": 10**6}, {"sampling": "outcome", "otherwise": {"bad": False}}]
)
@pytest.mark.parametrize(("rate", "incidents"), [(0.04, 0), (0.15, 1)])
def test_bad_labels_that_come_hours_before_good_ones_change_no_verdict(truth, rate, incidents):
    events, labels = events_and_labels(rate)
    delay = np.where(labels["bad"].to_numpy() == 1, 60, 12 * HOUR)
    labels = Batch(labels.append_column(TIME, [events[TIME].to_numpy() + delay]).sort_by(TIME))
    settings = source(1) | {"truth": {"fields": {"bad": "bool"}, "time": "at", "within": "13h"} | truth}
    whole, cut = (play(settings, HARM, Batch(events), labels, size=size) for size in (10**6, 400))
    assert len(whole.incidents()) == incidents
    assert [one.opened_at for one in cut.incidents()] == [one.opened_at for one in whole.incidents()]
