"""Joins the labelled rows of two feeds of truth, for the constraints that read both."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from monitor.engine.join.columns import ARRIVAL, KEY, event_keys, join_schema, keys, stacked
from monitor.engine.join.label_join import LabelJoin
from monitor.engine.join.log.append_log import AppendLog
from rules.core.frame import ID, KNOWN, SIGN, TIME, Frame, Mask, numbers, with_columns
from rules.core.sorted_runs import distinct, group_order, last_marked, previous
from rules.spec.source_schema import Schema


class FeedPair:
    """Outputs an event only while both feeds output it.

    `source` is narrowed to the two feeds.

    The leading feed, `source.truth`, supplies the row and its sampling probability. The other feed is sampled
    at random, and only adds its fields.
    """

    def __init__(self, source: Schema, joins: Mapping[str, LabelJoin]) -> None:
        self.feeds = sorted(source.truths, key=lambda name: source.truths[name] is not source.truth)
        self._joins = [joins[name] for name in self.feeds]
        self._added = source.truths[self.feeds[1]].fields
        self._changes_for = source.longest_wait + (source.on_repeat != "ignore") * source.remember_ids
        leading = pa.schema([*self._joins[0].output_schema, *join_schema({}, KEY, ARRIVAL)])
        other = join_schema(self._added, KNOWN, SIGN, KEY, ARRIVAL)
        self.components = {"leading": AppendLog(leading, KEY), "other": AppendLog(other, KEY)}

    def take(self, labelled: Mapping[str, list[Frame]], now: float) -> Frame | None:
        """The signed rows that follow from each feed's new signed rows."""
        logs = list(self.components.values())
        new = [
            stacked((_keyed(frame, now) for frame in labelled[feed]), log.schema)
            for feed, log in zip(self.feeds, logs, strict=True)
        ]
        if not len(affected := distinct(np.concatenate([keys(frame, KEY) for frame in new]))):
            return None
        old = [log.newest(affected) for log in logs]
        for log, frame in zip(logs, new, strict=True):
            log.add(frame)
        leading, other = (stacked(both, both[0].schema) for both in zip(old, new, strict=True))
        is_new = np.concatenate(
            [np.arange(len(frame)) >= len(was) for frame, was in zip((leading, other), old, strict=True)]
        )
        return self._paired(leading, other, is_new)

    def forget(self, most: int) -> bool:
        """Drop the rows that neither feed can change. Returns whether more were lost for lack of room."""
        before = min(join.forgotten for join in self._joins) - self._changes_for
        for log in self.components.values():
            log.forget(ARRIVAL, before)
        return sum(len(log.cap(most)) for log in self.components.values()) > 0

    def _paired(self, leading: Frame, other: Frame, is_new: Mask) -> Frame:
        """Pair each new row with the other feed's latest row for the same event.

        The pair is output only if that latest row exists and is not a retraction.
        """
        sign, known = (np.append(numbers(leading, name), numbers(other, name)) for name in (SIGN, KNOWN))
        by_time = np.argsort(np.where(is_new, known, -np.inf), kind="stable")
        order, starts = group_order(np.append(keys(leading, KEY), keys(other, KEY))[by_time])
        order = by_time[order]
        leads, stands = order < len(leading), np.append(sign[order] > 0, False)
        last = last_marked(leads, starts), last_marked(~leads, starts)
        own_before = np.where(leads, *(previous(one, starts, -1) for one in last))
        partner = np.where(leads, last[1], last[0])
        # Skip the retraction of a row that predates this pair of feeds, since that row was never output.
        counts = is_new[order] & stands[partner] & (stands[:-1] | stands[own_before])
        own, partner = order[counts], order[partner[counts]]
        added = other.take(np.maximum(own, partner) - len(leading))
        columns = {name: added[name] for name in self._added}
        columns |= {SIGN: sign[own], KNOWN: np.maximum(known[own], known[partner])}
        return with_columns(leading.take(np.minimum(own, partner)), columns).drop_columns([KEY, ARRIVAL])


def _keyed(frame: Frame, now: float) -> Frame:
    key = event_keys(keys(frame, ID), numbers(frame, TIME))
    return with_columns(frame, {KEY: key, ARRIVAL: np.full(len(frame), now)})
