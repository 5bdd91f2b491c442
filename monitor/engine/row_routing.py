"""Passes a source's joined rows to the constraints that read them."""

import math
from collections.abc import Collection, Mapping
from functools import partial

from monitor.engine.backfill_pieces import history_pieces
from monitor.engine.incident_events.offenders_to_keep import feed_read_by
from monitor.engine.join import Joiner
from monitor.engine.reference.stored_reference import StoredReference
from monitor.model.feeds_and_deliveries import in_order
from rules.core.frame import ENTERED, TIME, Frame, numbers, where
from rules.evaluation.evaluator import ConstraintEvaluator
from rules.evaluation.ticks import next_tick
from rules.model.bounded_constraint import Bounded
from rules.model.statuses_and_incidents import Transition


class RowRouter:
    def __init__(self, joiner: Joiner, reference: StoredReference, every: float) -> None:
        self._joiner, self._reference, self._every = joiner, reference, every
        self.last_tick = -math.inf
        self._transitions: list[Transition] = []

    def pass_on(
        self,
        joined: Mapping[str | None, list[Frame]],
        arrival: float | None,
        evaluators: Collection[ConstraintEvaluator],
        kept: bool = False,
    ) -> None:
        """Pass labelled rows to the evaluators that read their feed, and events to the rest.

        `kept` says that the rows come from the kept events, for a rebuild.
        """
        events = joined.get(None, [])
        for delays in filter(None, (evaluator.label_delays for evaluator in evaluators)):
            for frame in events:
                delays.count(frame, labelled=False)
        for feed in dict.fromkeys(map(feed_read_by, evaluators)):
            frame = in_order(joined[feed]) if feed in joined else None
            for evaluator in (one for one in evaluators if feed_read_by(one) == feed):
                self._offer_reference(evaluator, frame)
                if frame is not None:
                    rows = frame if kept else self._countable(frame, evaluator)
                    self._fold(evaluator, rows, arrival)
        for label_coverage in filter(None, (evaluator.coverage.labels for evaluator in evaluators)):
            for frame in events:
                label_coverage.note_events(frame, arrival)

    def take_transitions(self) -> list[Transition]:
        """The incident transitions that judging backfills in pieces has caused since the last call."""
        transitions, self._transitions = self._transitions, []
        return transitions

    def _countable(self, frame: Frame, evaluator: ConstraintEvaluator) -> Frame:
        """Remove the corrections of events that a constraint never counted, because it was added later."""
        if evaluator.added == -math.inf or ENTERED not in frame.column_names:
            return frame
        earlier, rule = numbers(frame, ENTERED) <= evaluator.added, evaluator.constraint
        rebuilt = earlier & (numbers(frame, TIME) > evaluator.earlier.since)
        if isinstance(rule, Bounded) and rule.unit:  # A retraction must name the unit as the rebuild saw it.
            frame = self._joiner.kept.fields.with_hashes(frame, rule.unit, rebuilt)
        return where(frame, ~earlier | rebuilt)

    def _fold(self, evaluator: ConstraintEvaluator, frame: Frame, arrival: float | None) -> None:
        """Add rows to an evaluator's evidence.

        A long backfill is split into pieces, and each is judged as if it had been posted separately. The next
        tick reports the resulting transitions.
        """
        pieces = [frame]
        needs_pieces = isinstance(evaluator.constraint, Bounded) and not evaluator.evidence.bounds_own_memory
        if arrival is not None and needs_pieces:
            pieces = history_pieces(frame, self._every)
        for piece in pieces:
            evaluator.fold(piece, arrival)
            if arrival is not None and len(pieces) > 1:
                tick = self.last_tick if arrival <= self.last_tick else float(next_tick(arrival, self._every))
                self._transitions += evaluator.judge(tick)

    def _offer_reference(self, evaluator: ConstraintEvaluator, coming: Frame | None) -> None:
        if wait := evaluator.reference:
            feed, lacking = feed_read_by(evaluator), self._reference.lacking(evaluator.constraint.name)
            wait.offer(self._reference.revision(feed), partial(self._reference.rows, feed), coming, lacking)
            # These rows are not counted, so later retractions of them must be ignored too.
            if wait.overdue and coming is not None:
                evaluator.added = self._joiner.clock
                evaluator.earlier.discard()
