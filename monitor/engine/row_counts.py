"""Counts the rows that a source accepted, and those that it rejected or ignored before any constraint."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from connectors.ignored_records import NONE_IGNORED
from connectors.source import Source
from monitor.model.feeds_and_deliveries import Delivery, kind_of, labels_of
from monitor.presentation.pipeline_health_messages import REJECTED_LABELS, STUCK_ID
from rules.core.frame import TIME, numbers
from rules.evaluation.coverage.row_outcomes import UNSET_BEFORE, Receipt
from rules.model.blind_spot_causes import RowCause, RowOutcome
from rules.state import check_names
from rules.wording.blind_spots import advice_on

_STORED_COUNTS = ("events", "rejected", "rejected_labels")


class SourceCounts:
    """A source's totals since it began, for its status."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.by_name = dict.fromkeys(
            [*_STORED_COUNTS, *(_rejected(labels_of(name)) for name in source.truths)], 0
        )

    @property
    def events(self) -> int:
        return self.by_name["events"]

    def add(self, feed: str, accepted: int, rejected: int) -> None:
        self.by_name[_rejected(feed)] += rejected
        if feed == "events":
            self.by_name["events"] += accepted

    def restore(self, saved: dict[str, int]) -> None:
        """A named feed of truth has a `/` in its count's name. It may have been added since the save."""
        check_names("count", (name for name in saved if "/" not in name), _STORED_COUNTS)
        self.by_name = {name: 0 for name in self.by_name if "/" in name} | saved

    def status(self, joined: dict[str, Any]) -> dict[str, Any]:
        """These counts together with those of the join."""
        counts = {
            "accepted": self.events - joined["duplicates"] - joined.get("merged", 0),
            "rejected": self.by_name["rejected"],
        }
        for name in self._source.feeds:
            labels = joined["truths"][name] if name else joined["labels"]
            labels["rejected"] = self.by_name[_rejected(labels_of(name))]
        return counts | joined


def _rejected(feed: str) -> str:
    """The stored name of the count of a feed's rejected rows."""
    return "rejected" if feed == "events" else f"rejected_{feed}"


def stuck_id_receipt(lost: int) -> Receipt:
    """Moves events that were dropped for a stuck id from the accepted rows to the rejected ones."""
    return Receipt("events", -lost, lost, (), STUCK_ID, 0)


def receipt(deliveries: Sequence[Delivery], live: bool) -> Receipt:
    """The summary for some deliveries, all of one feed."""
    feed = kind_of(deliveries[0].feed)
    rejected = [delivery for delivery in deliveries if delivery.rejected]
    sample = [row for delivery in rejected for row in delivery.rejected_rows]
    advice = REJECTED_LABELS if feed == "labels" else advice_on(RowCause(RowOutcome.REJECTED))
    if example := next((one.reasons[0] for one in reversed(rejected) if one.reasons), None):
        advice += f" ({example})"
    # Most ignored records are other traffic, but a model call that no field matches may hide a violation.
    lost = sum(one.rejected for one in rejected)
    ignored = sum((one.ignored for one in deliveries if one.ignored.calls), NONE_IGNORED)
    if ignored.calls > lost:
        advice = ignored.advice()
    # The daemon finds a time that was never set by comparing it with the row's arrival. A replay cannot.
    unset = 0
    if not live and feed == "events":
        unset = sum(int(np.count_nonzero(numbers(one.frame, TIME) < UNSET_BEFORE)) for one in deliveries)
    accepted = sum(len(delivery.frame) for delivery in deliveries)
    return Receipt(feed, accepted, lost + ignored.calls, sample, advice, unset)
