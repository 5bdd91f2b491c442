"""The join against a plain implementation that takes one row at a time, and against itself cut otherwise."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rules.core.frame import KNOWN, REF, SIGN, TIME
from tests.support.engine import START
from tests.support.joins import Feeder

pytestmark = pytest.mark.slow

WITHIN, REMEMBER, HOLD, END = 10, 25, 3, 200
MAYBE = st.sampled_from([0, 1, None])
# Events come at whole seconds and labels at halves, so that a dict needs no rules for ties.
EVENTS = st.lists(st.tuples(st.integers(0, 60), st.sampled_from("abc"), MAYBE, MAYBE), max_size=14)
LABELS = st.lists(st.tuples(st.integers(0, 60), st.sampled_from("abc"), MAYBE, MAYBE), max_size=14)
CUTS = st.lists(st.integers(0, 80), max_size=5)


def source(on_repeat, sampling):
    truth = {"fields": {"u": "bool", "v": "bool"}, "sampling": sampling, "within": f"{WITHIN}s", "time": "at"}
    truth |= {"outcome": {"otherwise": {"u": False, "v": False}}, "audit": {"per_day": 10**6}}.get(
        sampling, {}
    )
    return {
        "id": "id",
        "time": "t",
        "fields": {"x": "bool", "y": "bool"},
        "on_repeat": on_repeat,
        "remember_ids": f"{REMEMBER}s",
        "truth": truth | {"where": "y is null or y"},
    } | ({"complete_within": f"{HOLD}s"} if on_repeat == "merge" else {})


@dataclass
class Event:
    id: str
    born: float
    row: dict
    out: bool = False
    drawn: bool = False
    due: bool = False
    overtaken: bool = False
    truth: dict | None = None
    said: set = field(default_factory=set)


def model(events, labels, on_repeat, sampling):
    """The net rows, by the half second in which they became known, of both outputs."""
    hold = HOLD if on_repeat == "merge" else 0
    lives, early, reach, nets, shown = [], [], -math.inf, (Counter(), Counter()), (Counter(), Counter())

    def wanted(event):
        return event.row["y"] != 0

    def give(event, at, u, v):
        if at <= event.born + WITHIN and (at, u, v) not in event.said:
            event.said.add((at, u, v))
            event.truth = (event.truth or {}) | {k: x for k, x in (("u", u), ("v", v)) if x is not None}

    def release(event, now):
        event.out, event.drawn = True, wanted(event)
        for at, id, u, v in early:
            if id == event.id and now <= at + WITHIN + hold:
                give(event, at, u, v)

    def truth(event):
        if not wanted(event) or (sampling == "audit" and not event.drawn):
            return None
        if sampling == "outcome" and not event.due:
            return None
        if event.truth is None:
            return {"outcome": (0, 0), "audit": ("nan", "nan") if event.due or event.overtaken else None}.get(
                sampling
            )
        filler = 0 if sampling == "outcome" else None
        return (event.truth.get("u", filler), event.truth.get("v", filler)) if event.truth else ("nan", "nan")

    for now in np.arange(0, END, 0.5).tolist():
        for _, id, x, y in (row for row in events if row[0] == now):
            last = next((e for e in reversed(lives) if e.id == id and now <= e.born + REMEMBER), None)
            if last is None:
                lives.append(Event(id, now, {"t": now, "x": x, "y": y}))
                if not hold:
                    release(lives[-1], now)
            elif on_repeat == "replace":
                last.row = {"t": now, "x": x, "y": y}
            elif on_repeat == "merge":
                last.row |= {k: value for k, value in (("x", x), ("y", y)) if value is not None}
        for event in lives:
            if not event.out and now == event.born + hold:
                release(event, now)
        for label in (row for row in labels if row[0] == now):
            reach = now
            if last := next((e for e in reversed(lives) if e.id == label[1] and e.out), None):
                give(last, now, *label[2:])
            else:
                early.append(label)
        answered = max((e.born for e in lives if e.drawn and e.truth is not None), default=-math.inf)
        for event in lives:
            event.overtaken = event.born <= answered
            event.due = event.born + WITHIN <= (min(now, reach) if sampling == "outcome" else now)
        out = [(e, (e.id, *e.row.values())) for e in lives if e.out]
        current = Counter(row for _, row in out), Counter(row + truth(e) for e, row in out if truth(e))
        for net, old, new in zip(nets, shown, current, strict=True):
            net.update({(now, *row): new[row] - old[row] for row in old.keys() | new.keys()})
        shown = current
    return tuple({row: n for row, n in net.items() if n} for net in nets)


def net(rows, *names):
    total, standing = Counter(), Counter()
    for row in rows:
        cells = (row[REF], row[TIME] - START, *("nan" if row[n] != row[n] else row[n] for n in names))
        total[row[KNOWN] - START, *cells] += row.get(SIGN, 1)
        standing[cells] += row.get(SIGN, 1)
        assert standing[cells] >= 0, "a row was taken back that had never been added"
    return {row: n for row, n in total.items() if n}


def joined(events, labels, settings, cuts, restart):
    feeder = Feeder(settings, live=False)
    for low, high in itertools.pairwise([0, *sorted(cuts), END]):
        if some := [{"t": START + t, "id": i, "x": x, "y": y} for t, i, x, y in events if low <= t < high]:
            feeder.events(some)
        if some := [{"at": START + t, "id": i, "u": u, "v": v} for t, i, u, v in labels if low <= t < high]:
            feeder.labels(some)
        if restart or high == END:
            feeder.advance(START + high - 0.25)
        if restart:
            feeder.restart()
    return (net(feeder.rows, "x", "y"), net(feeder.labelled, "x", "y", "u", "v")), feeder.joiner.counts()


@pytest.mark.parametrize("on_repeat", ["ignore", "replace", "merge"])
@pytest.mark.parametrize("sampling", ["random", "outcome", "audit"])
@settings(max_examples=20, deadline=None, derandomize=True)
@given(events=EVENTS, labels=LABELS, cuts=CUTS, restart=st.booleans())
def test_the_join_does_what_a_dict_would_however_it_is_cut_and_restarted(
    on_repeat, sampling, events, labels, cuts, restart
):
    events = sorted(events, key=lambda row: row[0])
    labels = sorted(((t + 0.5, *rest) for t, *rest in labels), key=lambda row: row[0])
    whole, counts = joined(events, labels, source(on_repeat, sampling), [], False)
    assert whole == model(events, labels, on_repeat, sampling)
    assert joined(events, labels, source(on_repeat, sampling), cuts, restart) == (whole, counts)
    assert counts["labels"]["early"] == 0
    assert counts["labels"]["waiting"] == 0 or sampling == "outcome"
