"""Which events are drawn, at what chance, and how the queue serves them."""

import numpy as np
import pyarrow as pa
import pytest

from connectors.source import Batch
from rules.core.frame import CHANCE, FLOOR, ID, KNOWN, REF, TIME
from rules.core.quantities import DAY, HOUR
from tests.support.engine import START
from tests.support.joins import Feeder
from tests.support.simulations.audits import day_and_night, rows, scores, source


def traffic(seed=0, days=4, shift=0.0, per_day=20_000):
    rng = np.random.default_rng(seed)
    times, busy = day_and_night(rng, days, per_day)
    bad = rng.random(len(times)) < 0.02
    return rows(rng, times, scores(rng, bad, 0.95) + shift * busy, bad).frame


def replayed(frame, settings, size=10**6, restart=False):
    feeder = Feeder(settings, live=False)
    for start in range(0, len(frame), size):
        feeder.events(Batch(part := frame.slice(start, size)))
        if restart:
            feeder.advance(part[TIME][-1].as_py()).restart()
    return feeder.advance(frame[TIME][-1].as_py() if TIME in frame.column_names else START)


def columns(found, *names):
    return (np.array([row[name] for row in found]) for name in names)


def queued(count=100, **truth):
    events = [{"id": i, "t": START, "score": i} for i in range(count)]
    return Feeder(source(**{"per_day": 10**6} | truth)).events(events).advance()


def test_the_budget_is_kept_and_the_floor_steady_while_traffic_and_the_proxy_follow_the_sun():
    feeder = replayed(traffic(shift=1.0), source(1000))
    time, chance, floor, bad = columns(feeder.labelled, TIME, CHANCE, FLOOR, "bad")
    days = np.bincount(((time - START) // DAY).astype(int))
    assert (abs(days - 960) < 4 * np.sqrt(1000)).all()
    assert (floor <= chance).all()
    assert np.ptp(later := floor[time > START + 1.1 * DAY]) < 0.05 * later.min()
    assert bad.mean() > 0.05
    assert np.average(bad, weights=1 / chance) == pytest.approx(0.02, abs=0.004)
    assert feeder.counts()["drawn"] + feeder.counts()["ignored"] == len(traffic(shift=1.0))


def test_a_tenfold_surge_costs_little_more_than_the_budget():
    rng = np.random.default_rng(0)
    times = START + DAY * np.append(np.linspace(0, 2, 10_000), np.linspace(2, 3.999, 100_000))
    frame = rows(rng, times, rng.random(len(times)), np.zeros(len(times))).frame
    (time,) = columns(replayed(frame, source(1000)).labelled, TIME)
    assert np.bincount(((time - START) // DAY).astype(int)).max() < 1400


def test_rows_with_bare_dates_keep_the_budget_and_their_floor_from_the_first_day_in_any_batches():
    rng, times = np.random.default_rng(0), START + DAY * np.arange(3).repeat(20_000)
    frame, settings = rows(rng, times, rng.random(len(times)), np.zeros(len(times))).frame, source(200)
    drawn = replayed(frame, settings).labelled
    time, floor = columns(drawn, TIME, FLOOR)
    assert np.unique(time, return_counts=True)[1].max() < 240 and floor.max() < 2.1 * floor.min()
    assert replayed(frame, settings, 7000).labelled == drawn


@pytest.mark.slow
def test_the_stored_chance_is_the_chance_of_the_draw_at_every_score_and_hour():
    frame = traffic(shift=1.0, per_day=40_000)
    time, score, chance = columns(replayed(frame, source(4000)).labelled, TIME, "score", CHANCE)
    edges = [-np.inf, -1, 0, 1, 2, np.inf], np.linspace(0, DAY, 5)
    events = np.histogram2d(frame["score"].to_numpy(), frame[TIME].to_numpy() % DAY, edges)[0]
    estimate, variance = (
        np.histogram2d(score, time % DAY, edges, weights=w)[0] for w in (1 / chance, (1 - chance) / chance**2)
    )
    assert (abs(estimate - events) <= 4 * np.sqrt(variance))[events > 500].all()
    assert estimate.sum() == pytest.approx(len(frame), rel=0.025)


def test_draws_depend_neither_on_batches_nor_on_restarts():
    frame, settings = traffic(days=2, per_day=5000), source(500)
    whole = replayed(frame, settings).labelled
    assert replayed(frame, settings, 777).labelled == whole
    assert replayed(frame, settings, 1500, restart=True).labelled == whole


def test_a_chance_owes_nothing_to_labels_that_had_not_arrived():
    frame, settings = traffic(days=2, per_day=5000), source(500, time="at")

    def chances(delay, flip):
        labels = frame.select([ID, REF]).append_column(TIME, [frame[TIME].to_numpy() + delay])
        labels = labels.append_column("bad", [abs(flip - frame["bad"].to_numpy())])
        events = frame.drop_columns(["bad"]).append_column("bad", pa.nulls(len(frame), pa.float64()))
        feeder = Feeder(settings, live=False).events(Batch(events)).labels(Batch(labels))
        return [(row[TIME], row[CHANCE]) for row in feeder.advance(START + 4 * DAY).labelled]

    honest = chances(DAY, 0)
    backwards = chances(DAY, (frame["score"].to_numpy() < -1).astype(float))
    assert [row for row in honest if row[0] < START + DAY] == [
        row for row in backwards if row[0] < START + DAY
    ]
    assert honest != backwards


def test_the_guide_finds_the_bad_end_of_a_proxy_and_of_a_truth_for_itself():
    frame = traffic(days=2)
    turned = frame.drop_columns(["score", "bad"]).append_column("score", [-frame["score"].to_numpy()])
    turned = turned.append_column("bad", [1 - frame["bad"].to_numpy()])
    (good,) = columns(replayed(turned, source(1000)).labelled, "bad")
    assert good.mean() < 0.95


def test_a_sample_with_no_time_gets_one_days_budget_whatever_its_order():
    frame, settings = traffic(days=1).drop_columns([TIME]), source(1000) | {"time": None}
    drawn = replayed(frame, settings, 7000).labelled
    assert abs(len(drawn) - 1000) < 4 * np.sqrt(1000)
    assert np.mean([row["bad"] for row in drawn]) > 0.04
    assert replayed(frame.take(np.arange(len(frame))[::-1]), settings).labelled == drawn


def test_only_drawn_events_are_kept_and_labels_for_others_do_not_count():
    feeder = queued(5000, per_day=200)
    drawn = feeder.counts()["drawn"]
    assert 50 < drawn == feeder.counts()["waiting"] < 150
    feeder.labels([{"id": i, "bad": 1} for i in range(5000)])
    assert (len(feeder.standing()), feeder.counts()["ignored"]) == (drawn, 5000 - drawn)


def test_the_queue_is_served_in_an_order_that_says_nothing_of_the_proxy():
    served = [audit["score"] for audit in queued(2000).joiner.lease(2000, START)]
    assert sorted(served) == list(range(2000))
    assert abs(np.corrcoef(served, range(2000))[0, 1]) < 4 / np.sqrt(2000)


def test_a_lease_is_unusable_until_it_is_answered_and_a_lapsed_one_is_served_again():
    feeder = queued(3)
    first, second = feeder.joiner.lease(2, START + 1)
    assert first == {"id": first["id"], "score": int(first["id"])}
    assert {row[1] for row in feeder.restart().standing("bad")} == {"nan"}
    feeder.labels([{"id": first["id"], "bad": 1}], START + 60).advance()
    (third,) = feeder.joiner.lease(5, START + 120)
    assert feeder.restart().joiner.lease(5, START + HOUR + 2) == [second]
    expected = [(first["id"], 1), (second["id"], "nan"), (third["id"], "nan")]
    assert feeder.standing("bad") == sorted(expected, key=repr)


def test_a_drawn_event_that_nobody_asked_for_is_unusable_once_within_has_passed():
    feeder = queued(2, within="1d")
    assert not feeder.advance(START + DAY - 1).labelled
    assert feeder.advance(START + 2 * DAY).standing("bad", KNOWN) == [(i, "nan", START + DAY) for i in "01"]
    assert feeder.joiner.lease(5, START + 2 * DAY) == []


def test_no_day_serves_more_new_audits_than_its_budget():
    feeder = queued(100).restart(source(30))
    assert len(feeder.joiner.lease(20, START) + feeder.restart().joiner.lease(20, START + 60)) == 30
    assert feeder.counts()["leased_today"] == 30
    feeder.labels([{"id": row[0], "bad": 0} for row in feeder.standing()]).advance(START + DAY)
    assert feeder.counts()["leased_today"] == 0
    assert len(feeder.joiner.lease(100, START + DAY)) == 30
