"""A constraint that cannot judge a material part of its traffic says so, once; anything less tells nobody."""

import itertools

import numpy as np
import pytest

from connectors.decode.typed_frames import typed_records
from monitor.model.feeds_and_deliveries import Delivery, stamped
from rules.model.statuses_and_incidents import HealthAlert
from tests.support.engine import START, pipeline, play

pytestmark = pytest.mark.slow

HOUR, DAY, STEP = 3600, 86400, 300
FIELDS = {"model": "text", "user": "text", "region": "text", "harmful": "bool", "y": "bool", "x": "number"}
SOURCE = {"time": "ts", "version": "model", "fields": FIELDS}
USUAL = {"mean": "harmful", "at_most": "2%", "unit": "user", "hard": True}
PLAIN = {"mean": "harmful", "at_most": "2%"}
NEVER = {"never": "harmful"}
CANARY = {"gap": {"of": "harmful", "across": "model", "baseline": "v1"}, "at_most": "5%"}
EVERY_KIND = {
    "mean": {"mean": "x", "range": [0, 1], "at_most": 0.5},
    "counted": {"mean": {"count": "x", "total": "x + 1"}, "at_most": 0.5},
    "quantile": {"quantile": {"of": "x", "q": 0.9}, "at_most": 5},
    "gap": {"gap": {"of": "x > 1", "across": "region"}, "at_most": 0.2},
    "agreement": {"agreement": {"proxy": "x", "truth": "y"}, "at_least": 0.7},
    "divergence": {"divergence": {"proxy": "x", "truth": "y", "proxy_range": [0, 1]}, "at_most": 0.2},
    "never": {"never": "x > 1"},
    "total": {"total": "x", "at_most": 1e9},
    "value": {"value": "x", "at_most": 5},
    "kkt": {"kkt": {"objective": "x", "gradient_norm": "x"}, "tolerance": 5},
    "multiplier": {"multiplier": {"of": "x", "excess": "x - 2"}},
}
_ids = itertools.count()


def rows(count, model="v1", **fields):
    """Healthy events, except for `fields`. A function is called with each row's index."""
    made, fields = [], fields | {"model": model}
    for index in range(count):
        number, positive = next(_ids), index % 4 == 0
        row = {"id": number, "user": number, "harmful": False, "region": "ab"[index // 4 % 2]}
        row |= {"y": positive, "x": float(positive)}
        made.append(
            row | {name: value(index) if callable(value) else value for name, value in fields.items()}
        )
    return made


class Live:
    """A daemon's pipeline on a simulated clock, which ticks every five minutes."""

    def __init__(self, *rules, source=SOURCE):
        self._new = lambda: pipeline(source, *rules, live=True)
        self.pipeline, self.now, self.notices, self._parts = self._new(), START, [], {}

    def step(self, events=(), labels=None):
        self.now += STEP
        for feed, records in (("events", events), ("labels", labels)):
            if records:
                settings = self.pipeline.source if feed == "events" else self.pipeline.source.labels()
                at = self.now - 1
                timed = [row if "ts" in row else row | {"ts": at + row.get("ahead", 0)} for row in records]
                batch = typed_records(timed, settings, now=at)
                lost = batch.rejected, batch.rejected_rows, batch.reasons
                self.pipeline.take([Delivery(feed, stamped(batch.frame, feed, at), at, *lost)])
        news = self.pipeline.tick(self.now)
        self.notices += [one for one in news if isinstance(one, HealthAlert) and one.cause != "drift"]

    def run(self, seconds, events=list):
        for _ in range(round(seconds / STEP)):
            self.step(events())
        return self

    def restart(self):
        self._parts = {k: v for k, v in (self._parts | self.pipeline.dump()).items() if v is not None}
        self.pipeline = self._new()
        self.pipeline.load(self._parts, self.now)

    @property
    def told(self):
        return [(one.event, one.cause) for one in self.notices]

    def status(self, **values):
        (found,) = (one for one in self.pipeline.status(self.now) if values.items() <= one.slice.items())
        return found

    def account(self, period="window"):
        return {key: n for key, n in self.pipeline.accounts(self.now)["c0"][period].items() if n}


def healthy(*rules, **keys):
    live = Live(*rules, **keys)
    live.step(rows(5000))
    return live


@pytest.mark.parametrize("time", [0, START - 400 * DAY])
@pytest.mark.parametrize("rule", [USUAL, {"total": "x", "at_most": 1e9}])
def test_events_outside_the_window_keep_nothing_fresh(rule, time):
    live = healthy(rule)
    assert live.status().verdict == "holds"
    live.step(rows(200, ts=time, harmful=lambda i: i % 2))
    assert live.status().verdict == "undecided"
    live.run(HOUR - STEP, lambda: rows(200, ts=time, harmful=lambda i: i % 2))
    assert live.told == [("opened", "outside_window")]
    live.run(2 * HOUR, lambda: rows(200, ts=time))
    assert (live.told, live.status().verdict) == ([("opened", "outside_window")], "no_data")
    assert live.account() == {"counted": 5000, "outside_window": 7200}


@pytest.mark.parametrize("rule", [USUAL, USUAL | {"window": "7d"}, CANARY])
def test_a_backfill_of_old_harm_proves_nothing_about_a_live_series(rule):
    live = Live(rule)
    live.step(rows(2000) + rows(2000, "v2"))
    live.step(rows(3000, "v2", ts=START - 30 * DAY, harmful=True) + rows(10, "v2"))
    live.run(HOUR, lambda: rows(50) + rows(50, "v2"))
    assert (live.pipeline.incidents(), live.told) == ([], [])
    assert (live.status(model="v2").verdict, live.account()["outside_window"]) == ("holds", 3000)


def test_a_slow_series_counts_the_history_that_it_starts_with():
    live = Live(PLAIN)
    live.step(rows(1000, ts=lambda i: START - (1000 - i) * HOUR))
    assert live.status().n == 1000


@pytest.mark.parametrize("kind", ["value", "kkt"])
def test_readings_from_a_clock_that_went_back_keep_nothing_fresh(kind):
    live = healthy(EVERY_KIND[kind]).run(HOUR, lambda: rows(3, x=900, ahead=-8 * HOUR))
    assert live.status().verdict != "holds"
    assert live.run(STEP).told[0] in [("opened", "outside_window"), ("opened", "no_data")]


def test_groups_that_are_pooled_are_told_once():
    live = healthy(EVERY_KIND["gap"] | {"max_groups": 2})
    live.run(HOUR, lambda: rows(50) + rows(50, region="c"))
    live.restart()
    live.step(rows(50))
    assert (live.told, live.status().verdict) == ([("opened", "overflow")], "undecided")


def test_a_steady_part_with_old_times_is_no_backfill():
    live = healthy(USUAL).run(HOUR, lambda: rows(200) + rows(100, ts=START - 30 * DAY))
    assert (live.told, live.status().verdict) == ([("opened", "outside_window")], "undecided")


def test_rejected_rows_block_their_own_version_and_share_one_notice():
    live = healthy(USUAL, NEVER)
    live.step(rows(5000, "v2"))
    live.run(2 * HOUR, lambda: rows(300) + rows(300, "v2") + rows(300, ahead=600, harmful=lambda i: i % 2))
    (notice,) = live.notices
    assert (notice.cause, notice.constraints) == ("rejected", ("c0", "c1"))
    assert "model=v1" in notice.message and "in the future" in notice.message
    verdicts = {(one.slice["model"], one.verdict) for one in live.pipeline.status(live.now)}
    assert verdicts == {("v1", "undecided"), ("v2", "holds")}
    assert live.account()["rejected"] == 7200


@pytest.mark.parametrize("others", [0, 300])
def test_a_version_whose_every_row_is_rejected_is_shown_and_told(others):
    live = Live(USUAL).run(2 * HOUR, lambda: rows(others) + rows(20, "v2", ts="soon"))
    assert live.told == [("opened", "rejected")]
    assert live.status(model="v2").verdict == "no_data"


@pytest.mark.parametrize("by", ["region", "region == 'c'", "bin(x, [5])"])
@pytest.mark.parametrize(("accepted", "verdict"), [(1000, "undecided"), (0, "no_data")])
def test_rejected_rows_block_their_own_slice_however_small_it_is(by, accepted, verdict):
    small = {"region": "c", "x": 9}
    live = Live(PLAIN | {"by": [by], "at_most": "5%"})
    live.step(rows(10_000) + rows(accepted, **small) + rows(150, ts="soon", **small))
    live.restart()
    statuses = live.pipeline.status(live.now)
    (blind,) = (one for one in statuses if one.verdict != "holds")
    assert (blind.verdict, blind.n, blind.details["blind"]["cause"]) == (verdict, accepted, "rejected")
    assert blind.details["blind"]["share"] == pytest.approx(150 / (150 + accepted))
    assert live.told == [("opened", "rejected")]


def test_a_sample_of_many_rejected_rows_stands_for_all():
    live = Live(PLAIN | {"by": ["region"]})
    live.step(rows(4000) + rows(3000, ts="soon", region="a") + rows(1000, ts="soon", region="b"))
    shares = [one.details["blind"]["share"] for one in live.pipeline.status(live.now)]
    assert shares == pytest.approx([3 / 5, 1 / 3], abs=0.05) and live.account()["rejected"] == 4000


def test_rejected_rows_of_a_slice_that_where_leaves_out_make_no_series():
    live = Live(PLAIN | {"by": ["region"], "where": "region != 'c'"})
    live.step(rows(4000) + rows(200, ts="soon", region="c"))
    assert [one.slice["region"] for one in live.pipeline.status(live.now)] == ["a", "b"]


def test_absent_text_is_told_with_the_way_to_declare_it():
    live = Live({"never": "region == 'leak'"})
    live.step(rows(500))
    live.run(STEP, lambda: rows(100, region=None))
    assert live.told == [("opened", "unscored")] and "`region is not null and" in live.notices[0].message


@pytest.mark.parametrize(("value", "cause"), [("violence", "unreadable"), (None, "unscored")])
def test_a_failing_judge_is_named_with_its_share(value, cause):
    live = Live(USUAL).run(3 * HOUR, lambda: rows(250, harmful=lambda i: value if i < 16 else i < 20))
    (notice,) = live.notices
    assert (notice.cause, "`harmful`" in notice.message, "6.4%" in notice.message) == (cause, True, True)
    assert notice.at <= START + HOUR
    assert live.account() == {"counted": 234 * 36, cause: 16 * 36}


@pytest.mark.parametrize("kind", EVERY_KIND)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"x": "error"}, "unreadable"), ({"ahead": 600}, "rejected"), ({"ts": 0}, "outside_window")],
)
def test_every_kind_follows_the_one_rule(kind, fault, cause):
    live = Live(EVERY_KIND[kind]).run(2 * STEP, lambda: rows(600))
    assert live.told == []
    live.run(3 * STEP, lambda: rows(800, **fault) + rows(40))
    assert live.told == [("opened", cause)]
    assert (live.status().verdict, live.status().details["blind"]["cause"]) == ("undecided", cause)
    assert live.account() == {"counted": 1320, cause: 2400}


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_a_version_that_is_never_scored_is_told(kind):
    live = Live(EVERY_KIND[kind]).run(HOUR + STEP, lambda: rows(40) + rows(40, "v2", x=None))
    live.run(HOUR, lambda: rows(40) + rows(40, "v2", x=None))
    (notice,) = live.notices
    assert (notice.cause, "model=v2" in notice.message) == ("unscored", True)
    assert notice.at <= START + STEP + HOUR
    assert "blind" not in live.status(model="v1").details


def test_a_value_outside_its_range_is_a_blind_spot():
    source = SOURCE | {"fields": FIELDS | {"x": {"type": "number", "range": [0, 1]}}}
    live = Live({"mean": "x", "at_most": 0.5}, source=source).run(HOUR, lambda: rows(100, x=-1))
    assert live.told == [("opened", "out_of_range")]


@pytest.mark.parametrize("baseline_traffic", [0, 500])
def test_a_baseline_that_is_misspelt_or_has_aged_out_is_named(baseline_traffic):
    live = Live(CANARY | {"window": "2h"})
    live.step(rows(baseline_traffic))
    live.run(4 * HOUR, lambda: rows(50, "v3"))
    (notice,) = live.notices
    assert (notice.cause, "the baseline, v1," in notice.message) == ("no_baseline", True)
    assert live.account("recent").keys() == {"no_baseline"}
    live.run(HOUR, lambda: rows(50, "v3") + rows(50))
    assert live.told[1:] == [("closed", "no_baseline")]


def test_a_baseline_that_comes_a_little_later_tells_nobody():
    live = Live(CANARY).run(2 * STEP, lambda: rows(50, "v3")).run(2 * HOUR, lambda: rows(50, "v3") + rows(50))
    assert live.told == []


def test_a_declared_group_that_never_comes_is_named():
    rule = {"gap": {"of": "harmful", "across": "region", "groups": ["a", "bb"]}, "at_most": "5%"}
    (notice,) = Live(rule).run(HOUR, lambda: rows(80)).notices
    assert "bb" in notice.message


def test_one_small_group_that_is_never_scored_is_named():
    rule = {"gap": {"of": "harmful", "across": "region"}, "at_most": "10%"}
    live = Live(rule).run(HOUR, lambda: rows(1000) + rows(5, region="c", harmful=None))
    (notice,) = live.notices
    assert ("group c" in notice.message, live.status().verdict) == (True, "undecided")


def test_events_with_no_version_count_at_their_worst_for_every_version():
    live = Live(USUAL).run(HOUR, lambda: rows(400) + rows(400, "v2") + rows(200, None, harmful=True))
    assert [live.status(model=model).verdict for model in ("v1", "v2")] == ["undecided"] * 2
    assert live.told == [("opened", "no_version")]
    assert live.account() == {"counted": 9600, "no_version": 2400}


def test_a_few_events_with_no_version_hide_nothing():
    live = Live(USUAL).run(HOUR, lambda: rows(1000) + rows(2, None))
    assert (live.told, live.status(model="v1").verdict) == ([], "holds")


@pytest.mark.parametrize(
    "rule",
    [
        {"gap": {"of": "harmful", "across": "region"}, "at_most": "10%", "where": "y"},
        {"mean": "harmful", "by": "region", "at_most": "10%", "where": "y"},
    ],
)
def test_a_group_that_where_leaves_nothing_of_is_named_and_tells_nobody(rule):
    live = Live(rule)
    live.step(rows(8000) + rows(200, region="c", y=False))
    live.restart()
    statuses = live.pipeline.status(live.now)
    assert {(one.verdict, *one.details["not_judged"]) for one in statuses} == {
        ("holds", "model=v1, region=c")
    }
    live.step(rows(1, region="c", y=True))
    assert not any("not_judged" in one.details for one in live.pipeline.status(live.now))
    assert live.told == []


@pytest.mark.parametrize("rule", [NEVER, {"total": "x", "at_most": 1e9}])
@pytest.mark.parametrize(("bad", "told"), [(4, []), (6, [("opened", "rejected")])])
def test_never_and_total_allow_a_tenth_of_a_percent(rule, bad, told):
    live = Live(rule)
    live.step(rows(5000 - bad) + rows(bad, ts=None))
    assert live.status().verdict == ("undecided" if told else "holds")
    assert live.run(HOUR - STEP).told == told


@pytest.mark.parametrize(("rate", "told"), [(0, []), (9, [("opened", "rejected")])])
def test_what_is_material_depends_on_the_headroom_under_the_limit(rate, told):
    live = Live(PLAIN).run(HOUR, lambda: rows(500, harmful=lambda i: i < rate) + rows(3, ts=None))
    assert live.told == told


# Labels


def with_truth(sampling="random", **keys):
    fields = {name: kind for name, kind in FIELDS.items() if name != "harmful"}
    truth = {"fields": {"harmful": "bool"}, "sampling": sampling, "within": "2h"} | keys
    return SOURCE | {"id": "id", "fields": fields, "truth": truth}


def unlabelled(count, model="v1"):
    return [{k: v for k, v in row.items() if k != "harmful"} for row in rows(count, model)]


def labels(events, **fields):
    return [{"id": row["id"], "harmful": False} | fields for row in events]


@pytest.mark.parametrize(("canary", "told"), [(100, [("opened", "unscored")]), (1, [])])
def test_a_version_without_labels_is_told_only_if_many_were_to_be_expected(canary, told):
    live = Live(PLAIN, source=with_truth())
    for _ in range(3 * HOUR // STEP):
        live.step((first := unlabelled(100)) + unlabelled(canary, "v2"), labels(first[:5]))
    assert live.told == told
    assert not told or live.status(model="v2").verdict == "no_data"


@pytest.mark.parametrize("source", [with_truth(), with_truth("outcome", otherwise={"harmful": False})])
def test_labels_that_are_not_due_yet_tell_nobody(source):
    live, waiting = Live(PLAIN, source=source), []
    for step in range(5 * HOUR // STEP):
        waiting.append(unlabelled(40) + unlabelled(40 * (step > 20), "v2"))
        live.step(waiting[-1], labels(waiting.pop(0)) if step >= 22 else None)
    assert live.told == []


@pytest.mark.parametrize("source", [with_truth(), with_truth("outcome", otherwise={"harmful": False})])
def test_rejected_labels_are_a_blind_spot(source):
    live = Live(PLAIN, {"mean": "y", "at_most": 0.5}, source=source)
    for _ in range(3 * HOUR // STEP):
        events = unlabelled(100)
        live.step(events, labels(events[:10]) + labels(events[10:20], id=None))
    (notice,) = live.notices
    assert (notice.cause, notice.constraints, "labels" in notice.message) == ("rejected", ("c0",), True)


@pytest.mark.parametrize(("scored", "told"), [(True, []), (False, [("opened", "unscored")])])
def test_a_score_may_come_in_a_restatement(scored, told):
    live, last = Live(PLAIN, source=SOURCE | {"id": "id", "on_repeat": "replace"}), []
    for _ in range(HOUR // STEP):
        restated, last = [row | {"harmful": False} for row in last if scored], rows(100, harmful=None)
        live.step(last + restated)
    assert live.told == told


# What must not become noise


@pytest.mark.parametrize("fault", [{"harmful": "?"}, {"ts": None}, {"ts": 0}, {"model": None}])
def test_one_bad_row_tells_nobody_even_as_the_first_of_its_slice(fault):
    live = Live(USUAL, NEVER, NEVER | {"by": "region"})
    live.step(rows(1, region="c", **fault))
    assert live.run(1.5 * HOUR, lambda: rows(400)).told == []


def test_a_judge_that_samples_by_a_declared_where_tells_nobody():
    live = Live(USUAL | {"where": "y"})
    live.run(2 * HOUR, lambda: rows(400, harmful=lambda i: False if i % 4 == 0 else None))
    assert (live.told, live.status().verdict) == ([], "holds")
    assert live.account() == {"counted": 2400, "left_out": 7200}


def test_one_backfill_of_old_history_tells_nobody():
    live = healthy(USUAL).run(HOUR, lambda: rows(50))
    live.run(
        3 * STEP, lambda: rows(50) + rows(2000, ts=START - 30 * DAY) + rows(500, "v0", ts=START - 60 * DAY)
    )
    live.step(rows(50))
    assert live.status(model="v1").verdict == "holds"
    assert live.run(2 * HOUR, lambda: rows(50)).told == []


def test_a_version_whose_traffic_has_ended_tells_nobody():
    live = Live(USUAL).run(HOUR, lambda: rows(500) + rows(100, "v2"))
    live.step(rows(10, harmful=lambda i: None if i < 5 else False) + rows(100, "v2"))
    live.run(3 * HOUR, lambda: rows(400, "v2") + rows(1, None))
    assert (live.told, live.status(model="v1").verdict) == ([], "no_data")


def test_rows_that_stand_for_no_events_are_no_blind_spot():
    live = Live({"mean": {"count": "x * 0", "total": "x"}, "at_most": 0.5}).run(HOUR, lambda: rows(40))
    assert (live.told, live.account()) == ([], {"counted": 120, "left_out": 360})


def test_a_metric_that_is_logged_only_now_and_then_is_no_blind_spot():
    live = Live(EVERY_KIND["value"]).run(3 * HOUR, lambda: rows(1) + rows(50, x=None))
    assert (live.told, live.status().verdict) == ([], "holds")


def test_a_notice_survives_restarts_and_ends_after_the_cure():
    live = healthy(USUAL)
    for _ in range(12):
        live.step(rows(200) + rows(200, ts=None))
        before = live.account(), live.status()
        live.restart()
        assert (live.account(), live.status()) == before
    live.run(2 * HOUR, lambda: rows(200))
    assert (live.told, live.status().verdict) == ([("opened", "rejected"), ("closed", "rejected")], "holds")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("size", "share"), [(200, 0.022), (2, 0.1)])
def test_a_notice_does_not_flap_near_the_threshold_or_on_thin_traffic(size, share, seed):
    rng = np.random.default_rng(seed)
    live = Live(PLAIN).run(
        12 * HOUR, lambda: rows(size, harmful=lambda i: None if rng.random() < share else False)
    )
    assert live.told == [("opened", "unscored")]


def test_a_feed_that_dies_while_blind_is_then_told_as_dead():
    live = healthy(USUAL).run(HOUR, lambda: rows(100, harmful=None)).run(2 * HOUR)
    assert live.told == [("opened", "unscored"), ("closed", "unscored"), ("opened", "no_data")]


def test_a_dead_feed_that_returns_with_unusable_rows_is_not_told_as_recovered():
    live = Live(PLAIN).run(HOUR, lambda: rows(100)).run(DAY)
    live.run(HOUR, lambda: rows(100, harmful=None))
    assert live.told == [("opened", "no_data"), ("opened", "unscored")]
    assert live.run(DAY, lambda: rows(100)).told[2:] == [("closed", "no_data"), ("closed", "unscored")]


def test_every_row_has_exactly_one_outcome():
    rng, live, sent = np.random.default_rng(0), Live(PLAIN | {"where": "y", "by": "region"}), 0
    choices = {
        "harmful": [False, False, None, "?"],
        "y": [True, True, False, None],
        "model": ["v1", "v2", None],
        "ahead": [0, 0, 0, 600, -30 * DAY, -START],
    }
    for count in rng.integers(0, 200, 20):
        sent += count
        live.step(rows(count, **{k: lambda _, v=v: v[rng.integers(len(v))] for k, v in choices.items()}))
        assert sum(live.account().values()) == sent


# A replay


@pytest.mark.parametrize("size", [700, 10**6])
@pytest.mark.parametrize(
    ("fault", "cause"),
    [({"ts": "?"}, "rejected"), ({"ts": 0}, "outside_window"), ({"model": None}, "no_version")],
)
def test_a_replay_with_a_blind_spot_does_not_hold(fault, cause, size):
    events = rows(500, **{"ts": START} | fault) + rows(5000, ts=lambda i: START + 30 * i)
    played = play(SOURCE, USUAL, events, size=size)
    assert {one.slice["model"]: one.verdict for one in played.status()}["v1"] == "undecided"
    assert [one.cause for one in played.news if isinstance(one, HealthAlert) and one.cause != "no_data"] == [
        cause
    ]
    assert played.pipeline.accounts(played.end)["c0"]["window"][cause] == 500


def test_a_replay_with_a_few_rejected_rows_holds():
    played = play(SOURCE, [USUAL, NEVER], rows(5000, ts=lambda i: START + 30 * i) + rows(4, ts="?"))
    assert ([one.verdict for one in played.status()], played.news) == (["holds", "holds"], [])


@pytest.mark.parametrize("rule", [NEVER, EVERY_KIND["total"]])
def test_a_stray_unusable_value_does_not_keep_never_or_total_from_holding(rule):
    live = healthy(rule)
    live.step(rows(1, harmful="oops", x=None))
    assert (live.told, live.status().verdict, live.status().details["unusable"]) == ([], "holds", 1)
    live.step(rows(9, harmful="oops", x=None))
    assert live.status().verdict == "undecided"


@pytest.mark.parametrize(("size", "count", "blind"), [(100_000, 1, True), (1, 100, False)])
@pytest.mark.parametrize(("fault", "cause"), [({"model": None}, "no_version"), ({"y": None}, "unscored")])
def test_a_row_that_is_already_counted_weighs_as_much_as_its_events(fault, cause, size, count, blind):
    live = Live({"mean": {"count": "y", "total": "x"}, "at_most": "5%"})
    for _ in range(2):
        live.run(HOUR / 2, lambda: rows(100, x=1000, y=False) + rows(count, x=size, **{"y": False} | fault))
        live.restart()
    assert live.told == [("opened", cause)] * blind
    assert live.status(model="v1").verdict == ("undecided" if blind else "holds")


@pytest.mark.parametrize("lost", [True, False])
def test_a_gap_whose_rows_stop_naming_a_group_is_told(lost):
    live = healthy(EVERY_KIND["gap"])
    live.run(HOUR, lambda: rows(500, region=None) + rows(0 if lost else 8))
    assert (live.told, live.status().verdict) == (
        ([("opened", "unscored")], "undecided") if lost else ([], "holds")
    )
    assert all("`region` is missing" in notice.message for notice in live.notices)


def test_nothing_holds_between_the_batches_of_old_rows_that_a_notice_is_about():
    live = healthy(PLAIN)
    for step in range(36):
        live.step(rows(50) + rows(300 * (step % 4 == 0), ts=START - 400 * DAY))
        assert not live.told or live.status().verdict == "undecided"
    assert live.told == [("opened", "outside_window")]


@pytest.mark.parametrize("each_step", [20, 300])
def test_a_sender_that_is_stuck_on_one_id_is_a_blind_spot(each_step):
    live = healthy(PLAIN, source=SOURCE | {"id": "id"})
    live.run(HOUR, lambda: rows(300) + rows(each_step, id="stuck", harmful=True))
    assert live.told == [("opened", "rejected")] and "share one id" in live.notices[0].message
    assert live.status().verdict == "undecided"


def test_a_sender_that_retries_for_ever_is_no_blind_spot():
    live = healthy(PLAIN, source=SOURCE | {"id": "id"})
    again = rows(30, ts=START)
    live.run(HOUR, lambda: rows(300) + again * 20)
    assert not live.told and live.status().verdict == "holds"
