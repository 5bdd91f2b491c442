"""Finds the slices whose events keep coming and get no labels, while others do."""

from collections.abc import Iterator

import numpy as np

from rules.core.frame import Floats, Frame, Ints, where
from rules.core.signs_and_arrivals import arrivals, signs
from rules.model.blind_spot_causes import BlindSpot, RowCause, RowOutcome
from rules.model.constraint import Constraint
from rules.model.evidence import Context
from rules.model.slice_numbering import Slices
from rules.model.statuses_and_incidents import OVERFLOW
from rules.state import Columns, Composite
from rules.wording.blind_spots import advice_on

FEWEST_EXPECTED = 20
"""A slice is unlabelled once this many labels would have come at the rate of the other slices."""


class LabelCoverage(Composite):
    """Counts each slice's events and labels, since a constraint on sampled truth sees only labelled rows."""

    def __init__(self, constraint: Constraint, context: Context, fields: list[str]) -> None:
        schema = context.schema
        assert schema.truth is not None
        self._context, self._within = context, schema.truth.within if context.timed else 0.0
        self._filters = [
            test
            for test in (constraint.where, schema.truth.where)
            if test and test.names <= schema.event_fields.keys()
        ]
        declared = schema.all_fields | constraint.slice_types(schema)
        self._slices = Slices({name: declared[name] for name in fields}, constraint.max_slices, True)
        # `waiting` counts the events since the slice's last label, and `since` is the first one's arrival.
        self._state = Columns(events=0, labels=0, labelled=-np.inf, waiting=0, since=np.inf)

    def note_labels(self, frame: Frame, received: float | None) -> None:
        series, arrival = self._assign(frame, received)
        np.add.at(self._state["labels"], series, 1)
        np.maximum.at(self._state["labelled"], series, arrival)
        self._state["waiting"][series], self._state["since"][series] = 0, np.inf

    def note_events(self, frame: Frame, received: float | None) -> None:
        """Call it after `note_labels` for the same stretch of time."""
        series, arrival = self._assign(frame, received)
        state = self._state
        state["events"][:] += np.bincount(series, minlength=len(state))
        later = arrival > state["labelled"][series]
        state["waiting"][:] += np.bincount(series[later], minlength=len(state))
        np.minimum.at(state["since"], series[later], arrival[later])
        if len(arrival):
            ended = np.flatnonzero(self._slices.times["seen"] < arrival[-1] - 2 * self._context.stale_after)
            self._slices.release(ended)
            state.clear(ended)

    def _assign(self, frame: Frame, received: float | None) -> tuple[Ints, Floats]:
        frame = where(frame, signs(frame) > 0)
        for test in self._filters:
            frame = where(frame, test.evaluate(frame, self._context.schema.version) != 0)
        series = self._slices.assign(frame)
        arrival = arrivals(frame, received)
        self._state.reserve(series)
        np.fmax.at(self._slices.times["seen"], series, arrival)
        return series, arrival

    def blind_spots(self, now: float) -> Iterator[BlindSpot]:
        state, stale_after, series = self._state, self._context.stale_after, self._slices.all()
        since, seen = state["since"][series], self._slices.times["seen"][series]
        # The labels and events of all other slices give the rate at which this one should get labels.
        labels, events = (state[name][series].sum() - state[name][series] for name in ("labels", "events"))
        expected = state["waiting"][series] * np.minimum(labels / np.maximum(events, 1), 1)
        unlabelled = expected >= FEWEST_EXPECTED
        if self._context.timed:
            quiet = stale_after - self._within
            unlabelled &= (now - since > self._within + quiet / 2) & (now - seen <= quiet)
            # Where every slice's labels have stopped, the feed is dead, which has its own notice.
            unlabelled &= state["labelled"].max(initial=-np.inf) > since + min(self._within, stale_after / 2)
        cause = RowCause(RowOutcome.UNSCORED)
        for one in series[unlabelled].tolist():
            if OVERFLOW not in (values := self._slices.values(one)).values():
                yield BlindSpot(cause, 1.0, float(state["waiting"][one]), advice_on(cause), values)

    def components(self) -> dict[str, object]:
        return {"slices": self._slices, "state": self._state}
