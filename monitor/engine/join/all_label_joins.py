"""The label joins of one source: one for each feed of truth, and for each pair that a constraint reads."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from monitor.engine.join.audit_join import AuditJoin
from monitor.engine.join.columns import KEPT_AT
from monitor.engine.join.kept.writer import KeptEvents
from monitor.engine.join.known_ids import KnownIds
from monitor.engine.join.label_join import LabelJoin
from monitor.engine.join.two_truth_feeds_join import FeedPair
from rules.core.frame import Frame, Mask
from rules.core.hashing import Keys

NAMED = "feed."
"""The stored names of all that belongs to a named feed begin with this."""


class FeedJoins:
    """Runs all label joins of a source.

    They share the known ids and the kept events, so that each event is stored only once.
    """

    def __init__(self, known_ids: KnownIds, live: bool, kept: KeptEvents) -> None:
        self._kept, source, read = kept, kept.fields.source, kept.fields.by_feed
        self.by_feed = {
            name: (AuditJoin if truth.sampling == "audit" else LabelJoin)(read[name], known_ids, live, kept)
            for name, truth in source.feeds.items()
        }
        self._pairs = {name: FeedPair(read[name], self.by_feed) for name in read if name not in self.by_feed}
        self._stored_names = {
            name: (f"{NAMED}{name}." if name else "") + (schema.truth.sampling if schema.truth else "")
            for name, schema in read.items()
        }

    def __bool__(self) -> bool:
        return bool(self.by_feed)

    def __iter__(self) -> Iterator[LabelJoin]:
        return iter(self.by_feed.values())

    def take(
        self, versions: Frame | None, labels: Mapping[str, Frame], since: float, now: float
    ) -> Iterator[tuple[str, Frame]]:
        """Signed rows for new versions of events and each feed's posted labels, with their `Schema.feed`."""
        fields = self._kept.fields
        # Only reviewers need an event's whole text, of which each feed would otherwise hold a copy.
        short = fields.without_unread(versions) if versions is not None and fields.source.truths else versions
        rows = {
            name: join.take(versions if isinstance(join, AuditJoin) else short, labels.get(name), since, now)
            for name, join in self.by_feed.items()
        }
        for name, pair in self._pairs.items():
            both = {feed: list(map(fields.without_unread, rows[feed])) for feed in pair.feeds}
            rows[name] = [] if (frame := pair.take(both, now)) is None else [frame]
        for name, frames in rows.items():
            for frame in frames:
                self._kept.add_labelled(name, frame, now)
                yield name, frame.drop_columns([KEPT_AT])

    def forget(self, most: int) -> bool:
        """Drop what has expired. Returns whether more was lost for lack of room."""
        lost = [join.forget(most) for join in self] + [pair.forget(most) for pair in self._pairs.values()]
        return any(lost)

    def is_waiting(self, event_keys: Keys) -> Mask:
        waiting: Mask = np.logical_or.reduce([join.waiting.has_event(event_keys) for join in self])
        return waiting

    def needed_ids(self, ids: Keys, event_keys: Keys, unexpired: Mask, *, now: float) -> Mask:
        """Among ids that are being evicted for lack of room, mark those that must still be remembered.

        Forgetting the marked ids would bias the sample of events that wait for a label.
        """
        needed = self.is_waiting(event_keys)
        if self._kept.fields.source.on_repeat != "ignore":
            for join in self:
                needed |= unexpired & join.admission.might_admit(ids, join.capacity)
            for join in self:
                join.admission.exclude(ids[unexpired & ~needed], now)
        return needed

    def counts(self) -> dict[str, Any]:
        """The label counts: under the key `labels` for a single `truth`, or by feed under `truths`."""
        counts = {name: join.counts() for name, join in self.by_feed.items()}
        return {"labels": counts[""]} if "" in counts else {"truths": counts} if counts else {}

    def components(self) -> dict[str, Any]:
        joins: dict[str, LabelJoin | FeedPair] = {**self.by_feed, **self._pairs}
        return {
            f"{self._stored_names[feed]}/{name}": component
            for feed, join in joins.items()
            for name, component in join.components.items()
        }

    def state(self) -> dict[str, Any]:
        return {self._stored_names[name]: join.state() for name, join in self.by_feed.items()}

    def resume(self, state: dict[str, Any]) -> None:
        for name, join in self.by_feed.items():
            if self._stored_names[name] in state:
                join.resume(state[self._stored_names[name]])
