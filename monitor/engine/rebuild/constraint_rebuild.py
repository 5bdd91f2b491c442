"""Judges one constraint's kept events as a replay would, a piece at a time."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from monitor.engine.backfill_pieces import history_pieces
from monitor.engine.join.kept.reader import KeptReader
from monitor.engine.rebuild.choose_usable_events import needed_fields
from monitor.engine.rebuild.log_merge_buffer import KeptQueue
from monitor.engine.row_routing import RowRouter
from monitor.model.feeds_and_deliveries import Joined, by_feed
from rules.core.frame import ENTERED, KNOWN, SIGN, TIME, Frame, numbers, with_columns
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.incidents_after_rebuild import restarted_by
from rules.evaluation.ticks import next_tick
from rules.model.statuses_and_incidents import Incident, Transition

Held: TypeAlias = Callable[[list[ConstraintEvaluator]], None]
"""A callback that passes evaluators some live input that was held back during their rebuild."""


class Rebuild:
    """Reads the events with a time after `since` from `kept`, which is a snapshot from the time `began`."""

    def __init__(self, evaluator: ConstraintEvaluator, kept: KeptReader, since: float, began: float) -> None:
        self.evaluator, self._kept, self._since, self._began = evaluator, kept, since, began
        self._rows = KeptQueue(self._frames(evaluator.needs_truth))
        counts_events = evaluator.label_delays or evaluator.coverage.labels
        # A constraint that checks label delays or label coverage needs all events too, to compare them with
        # its labelled rows.
        self._events = KeptQueue(self._frames(labelled=False) if counts_events else iter(()))
        self._judged = self._newest = -math.inf  # the last tick, and the highest KNOWN of its own rows
        self._resolved: list[Incident] = []
        self.held: list[Held] = []
        self.held_rows = 0
        self.done = False

    def note_resolved(self, incidents: Sequence[Incident]) -> None:
        """Record incidents that people resolved, so that the events before each do not open a new one."""
        self._resolved = sorted([*self._resolved, *incidents], key=_closing_time)

    def step(self, router: RowRouter, still_open: Sequence[Incident]) -> int:
        """Judge the next piece, and return how many rows it had."""
        queues, every = (self._rows, self._events), self.evaluator.context.every
        for queue in queues:
            queue.fill()
        pieces = [history_pieces(one.waiting, every)[0] for one in queues if one.waiting is not None]
        if not pieces:
            self.done = True
            return 0
        until = min(float(numbers(piece, KNOWN)[-1]) for piece in pieces)
        until = min([until, *map(_closing_time, self._resolved[:1])])
        # Detach the listener that records interval sums. They may already include these rows, which would
        # then count twice.
        listener, self.evaluator.listener = self.evaluator.listener, None
        # Rows that arrived long after their time may belong to ticks that have been judged.
        count = self._fold(router, min(until, self._judged - every), self._judged)
        count += self._fold(router, until, None)
        self.evaluator.listener = listener
        if self._newest > -math.inf:
            self._judged = max(self._judged, min(float(next_tick(until, every)), self._began))
            self.evaluator.judge(self._judged)
        self._restart_resolved(until, still_open)
        return count

    def finish(self, still_open: Sequence[Incident], now: float) -> list[Transition]:
        """End the rebuild, and then pass the evaluator the live input that was held back.

        Returns the transitions for the violations that remain and for the incidents in `still_open`.
        """
        self._restart_resolved(math.inf, still_open)
        arrived = self._kept.last_arrival(self.evaluator.needs_truth)
        delay = max(0.0, arrived - self._newest) if self._newest > -math.inf else 0.0
        transitions = self.evaluator.end_rebuild(still_open, self._began, delay, now)
        for give in self.held:
            give([self.evaluator])
        return transitions

    def _fold(self, router: RowRouter, until: float, arrival: float | None) -> int:
        """Fold the rows known by `until`. Without an `arrival`, each arrives at its KNOWN."""
        rows, events = self._rows.take(until), self._events.take(until)
        if rows is not None:
            self._newest = max(self._newest, float(numbers(rows, KNOWN)[-1]))
        labelled = {} if rows is None else {self._kept.feed: rows}
        joined = Joined(events, labelled) if self.evaluator.needs_truth else Joined(rows)
        router.pass_on(by_feed([joined]), arrival, [self.evaluator], kept=True)
        return sum(len(frame) for frame in (rows, events) if frame is not None)

    def _restart_resolved(self, until: float, still_open: Sequence[Incident]) -> None:
        evaluator = self.evaluator
        while self._resolved and _closing_time(self._resolved[0]) <= until:
            resolved = self._resolved.pop(0)
            for series in evaluator.slices.all().tolist():
                if restarted_by(resolved, evaluator.slices.values(series), still_open):
                    evaluator.restart(series, _closing_time(resolved), resolved.closed_why or "")

    def _frames(self, labelled: bool) -> Iterator[Frame]:
        """The kept rows, with the columns that the join gave them."""
        kept, schema = self._kept, self.evaluator.context.schema
        fields = needed_fields(self.evaluator.constraint, kept.fields)
        if schema.truth and schema.truth.where:
            fields |= schema.truth.where.names
        for frame in kept.batches(math.nextafter(self._since, math.inf), labelled=labelled, fields=fields):
            if labelled or schema.on_repeat != "ignore":
                # ENTERED is not stored, so derive it from TIME. It only has to be the same for a row and its
                # retraction.
                yield with_columns(frame, {ENTERED: np.minimum(numbers(frame, TIME), self._began)})
            else:
                yield frame.drop_columns([SIGN])


def _closing_time(incident: Incident) -> float:
    return incident.closed_at or -math.inf
