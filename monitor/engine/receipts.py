"""Summarises the rows that a source rejected or ignored before its constraints could see them."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from connectors.ignored_records import NONE_IGNORED
from monitor.model.feeds import Delivery, kind_of
from rules.core.frame import TIME, numbers
from rules.evaluation.coverage.account import UNSET_BEFORE, Receipt
from rules.model.blind_spots import Cause, RowOutcome

_REJECTED_LABELS = (
    "their labels were rejected for a bad id or time, or are no records. Fix the labels' ids and "
    "`truth.time`, or the source's `time_format` and `timezone`"
)
_STUCK_ID = (
    "they were dropped as repeats, but differ from each other and share one id. Give each event an id of "
    "its own, or set `on_repeat: replace` if they restate one event"
)


def stuck_id_receipt(lost: int) -> Receipt:
    """Moves events that were dropped for a stuck id from the accepted rows to the rejected ones."""
    return Receipt("events", -lost, lost, Counter(), _STUCK_ID, 0)


def receipt(deliveries: Sequence[Delivery], live: bool) -> Receipt:
    """The summary for some deliveries, all of one feed."""
    feed = kind_of(deliveries[0].feed)
    rejected = [delivery for delivery in deliveries if delivery.rejected]
    versions: Counter[str] = Counter()
    for delivery in rejected:
        versions.update(delivery.rejected_versions)
    advice = _REJECTED_LABELS if feed == "labels" else Cause(RowOutcome.REJECTED).advice()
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
    return Receipt(feed, accepted, lost + ignored.calls, versions, advice, unset)
