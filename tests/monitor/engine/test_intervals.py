"""The history by `step` gives each interval's own figure, in a replay and from the daemon's store."""

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

from monitor.config import load
from monitor.engine.history.interval_sums import CELL
from monitor.engine.history.replay_recording import ReplayRecording
from monitor.engine.replays.all_sources import from_files, play
from monitor.store.sources import interval_sums
from monitor.store.sources.interval_sums import StoredIntervals
from rules.core.quantities import DAY, HOUR, MINUTE
from tests.support.acting import NOW
from tests.support.clock import set_clock
from tests.support.daemon import daemon

RULES = """
sources:
  s:
    type: http
    id: id
    time: ts
    on_repeat: replace
    fields:
      {group: text, bad: bool, ms: number, score: {type: number, range: [0, 1]}, size: number, chance: number}
    truth: {fields: {harmful: bool}, sampling: weighted, probability: chance, min_probability: 0.1}
constraints:
  - {name: rate, source: s, mean: bad, where: "group != 'c'", at_most: 0.9}
  - {name: counted, source: s, mean: {count: bad, total: size}, at_most: 0.9}
  - {name: weighted, source: s, mean: harmful, at_most: 0.9}
  - {name: divergence, source: s, divergence: {proxy: score, truth: harmful}, at_most: 0.9}
  - {name: p90, source: s, quantile: {of: ms, q: 0.9}, at_most: 1000}
  - {name: gap, source: s, gap: {of: bad, across: group}, at_most: 0.9}
  - {name: ratio, source: s, gap: {of: bad, across: group, as: ratio, groups: [a, b]}, at_least: 0.1}
  - {name: total, source: s, total: ms, at_most: 1e9}
  - {name: never, source: s, never: "ms > 200"}
  - {name: recall, source: s, metric: {name: recall, predicted: "score > 0.4", actual: bad}, at_least: 0.1}
  - {name: rmse, source: s, metric: {name: rmse, predicted: score, actual: size}, at_most: 100}
  - {name: value, source: s, value: ms, at_most: 1e9}
  - name: control
    source: s
    gap: {of: bad, across: group, baseline: a}
    where: "group != 'c'"
    at_most: 0.9
  - name: macro
    source: s
    metric: {name: f1, predicted: "ms > 90", actual: bad, average: macro, classes: [true, false]}
    at_least: 0.1
  - {name: kkt, source: s, kkt: {objective: ms, inequalities: [{multiplier: size, excess: score - 0.5}]}}
"""


def labelled(rows, values):
    known = rows.harmful.notna()
    return known.sum(), np.average(values[known].astype(float), weights=1 / rows.chance[known])


def by_group(rows):
    return rows.groupby("group").bad.mean()


def macro_f1(rows):
    sides = [((rows.ms > 90) == one, rows.bad == one) for one in (True, False)]
    return len(rows), np.mean([2 * (said & was).sum() / (said.sum() + was.sum()) for said, was in sides])


EXPECTED = {
    "rate": lambda rows: ((kept := rows.bad[rows.group != "c"]).size, kept.mean()),
    "counted": lambda rows: (rows["size"].sum(), rows.bad.sum() / rows["size"].sum()),
    "weighted": lambda rows: labelled(rows, rows.harmful),
    "divergence": lambda rows: labelled(rows, rows.score - rows.harmful.astype(float)),
    "p90": lambda rows: (rows.ms.count(), np.quantile(rows.ms.dropna(), 0.9, method="inverted_cdf")),
    "gap": lambda rows: (len(rows), np.ptp(by_group(rows))),
    "ratio": lambda rows: ((rows.group != "c").sum(), by_group(rows)[:2].min() / by_group(rows)[:2].max()),
    "total": lambda rows: (rows.ms.count(), rows.ms.sum()),
    "never": lambda rows: (rows.ms.count(), (rows.ms > 200).sum()),
    "recall": lambda rows: (rows.bad.sum(), (rows.score[rows.bad] > 0.4).mean()),
    "rmse": lambda rows: (len(rows), np.mean((rows.score - rows["size"]) ** 2) ** 0.5),
    "value": lambda rows: (rows.ms.count(), rows.ms.mean()),
    "control": lambda rows: ((own := rows.bad[rows.group == "b"]).size, own.mean()),
    "macro": lambda rows: macro_f1(rows[rows.ms.notna()]),
    "kkt": lambda rows: (rows.ms.count(), (rows["size"] * abs(rows.score - 0.5))[rows.ms.notna()].mean()),
}


def traffic(start, count=3000):
    """Six hours in which every figure moves."""
    rng, progress = np.random.default_rng(1), np.linspace(0, 1, count, endpoint=False)
    chance = rng.choice([0.2, 0.8], count)
    return pd.DataFrame(
        {
            "id": np.arange(count),
            "ts": start + 6 * HOUR * progress,
            "group": rng.choice(list("abc"), count),
            "bad": rng.random(count) < 0.1 + progress / 2,
            "ms": np.where(rng.random(count) < 0.1, np.nan, rng.lognormal(4 + progress, 0.5)),
            "score": progress,
            "size": rng.integers(1, 9, count),
            "chance": chance,
            "harmful": np.where(rng.random(count) < chance, rng.random(count) < chance / 2, None),
        }
    )


def check(points, name, rows, step):
    groups = rows.groupby(rows.ts // step * step)
    assert [pd.Timestamp(point["at"]).timestamp() for point in points] == list(groups.groups)
    for point, (_, some) in zip(points, groups, strict=True):
        n, estimate = EXPECTED[name](some)
        if name in ("total", "never", "value", "macro", "kkt"):
            assert not np.isfinite(np.array([point["lower"], point["upper"]], float)).any()
        elif n > 60:
            assert point["lower"] <= point["estimate"] <= point["upper"] > point["lower"], name
        assert (point["n"], point["estimate"]) == (
            n,
            pytest.approx(estimate, 0.04 if name == "p90" else 1e-9),
        )


@pytest.mark.slow
def test_a_replay_gives_each_kinds_figure_for_each_interval(tmp_path):
    (tmp_path / "g.yaml").write_text(RULES)
    rows = traffic(1_767_225_600)
    rows.sample(frac=1, random_state=0).to_csv(tmp_path / "e.csv")
    config, recording = load(tmp_path / "g.yaml", secrets=False), ReplayRecording(90 * MINUTE)
    play(config, from_files(config, {"s": [tmp_path / "e.csv"]}, {}), observer=recording)
    series = recording.intervals()
    assert [one["name"] for one in series] == list(EXPECTED)
    for one in series:
        check(one["points"], one["name"], rows, 90 * MINUTE)


def test_a_slice_that_takes_the_place_of_a_retired_one_has_its_own_history(tmp_path):
    (tmp_path / "g.yaml").write_text(
        "sources: {s: {type: http, time: ts, retire_after: 1h, fields: {group: text, ms: number}}}\n"
        "constraints: [{name: total, source: s, total: ms, by: [group], window: 1h, at_most: 1e9}]"
    )
    days = np.arange(12)
    rows = pd.DataFrame(
        {"ts": 1_767_225_600 + days * DAY, "group": [f"g{day:02}" for day in days], "ms": days}
    )
    rows.to_csv(tmp_path / "e.csv")
    config, recording = load(tmp_path / "g.yaml", secrets=False), ReplayRecording(DAY)
    outcome = play(config, from_files(config, {"s": [tmp_path / "e.csv"]}, {}), observer=recording)
    assert outcome.played["s"].pipeline.evaluators["total"].slices.all().max() < 6
    found = {one["slice"]["group"]: [p["estimate"] for p in one["points"]] for one in recording.intervals()}
    assert found == {f"g{day:02}": [day] for day in days}


@pytest.mark.slow
def test_the_daemon_counts_late_and_corrected_events_at_their_own_time(store, tmp_path, monkeypatch):
    rules = f"{RULES}store: {store}"
    start = NOW - 2 * HOUR  # The events lie on both sides of midnight.
    set_clock(monkeypatch, start + 9 * HOUR)
    rows = traffic(start)

    def post(some):
        csv = {"content": some.to_csv(), "headers": {"Content-Type": "text/csv"}}
        d.http.post("/v1/sources/s/events", **csv).raise_for_status()
        d.judged()

    with daemon(tmp_path, rules, in_process=True) as d, monkeypatch.context() as patch:
        patch.setattr(interval_sums, "MAX_PENDING", 1)
        post(rows[1000:].assign(bad=True, ms=5000))
        post(rows[2000:])
    with daemon(tmp_path, rules, in_process=True) as d:
        post(rows[:2000])
        for name in EXPECTED:
            series = {"constraint": name} | ({"slice": "group=b"} if name == "control" else {})
            for text, step in (("30m", 30 * MINUTE), ("2h", 2 * HOUR), ("1d", DAY)):
                check(d.get("/v1/history", **series, step=text)["points"], name, rows, step)
        period = {"from": pd.Timestamp(start + 90 * MINUTE, unit="s").isoformat(), "to": start + 3 * HOUR}
        points = d.get("/v1/history", constraint="rate", step="1h", **period)["points"]
        check(points, "rate", rows[500:1500], HOUR)
        assert d.get("/v1/history", constraint="rate", **period)["points"] == []
        assert "whole number of minutes" in d.http.get("/v1/history?constraint=rate&step=90s").text


@pytest.mark.slow
def test_past_its_room_the_store_drops_the_oldest_intervals_and_never_gives_part_of_one(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(interval_sums, "MAX_BYTES", 5 * CELL.itemsize)
    set_clock(monkeypatch, NOW + HOUR)
    with daemon(tmp_path, RULES, in_process=True) as d:
        database, now = d.inside.database, NOW

        def add(hours):
            cells = np.array([(7, now - hour * HOUR, 0, 1, 1, 1, 1, 1) for hour in hours], CELL).tobytes()
            with database.write() as connection:
                row = {"name": "x", "width": 0, "at": now, "number": 0, "cells": cells}
                connection.execute(interval_sums.intervals.insert(), row)
                interval_sums.merge_pending(connection, "x", now)

        def ages(step):
            return sorted((now - StoredIntervals(database, now).cells("x", [7], step, 0, now)["at"]) / HOUR)

        add(range(1, 11))
        add([6, 9])
        assert (ages(HOUR), ages(2 * HOUR)) == ([1, 2, 3, 4, 5], [1, 2, 3, 4])
        assert StoredIntervals(database, now).cells("x", [7], DAY, 0, now)["n"].tolist() == [12]
        with database.read() as connection:
            assert connection.scalar(sa.select(sa.func.count()).select_from(interval_sums.intervals)) == 13
