"""Pairs up labels for `agreement`, and scores the pairs.

Each label is used once, so the pairs are independent.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rules.core.frame import ID, Floats, Ints, Mask
from rules.core.hashing import mixed
from rules.core.quantities import HOUR
from rules.core.sorted_runs import run_ends, run_first, run_starts
from rules.model.evidence import Context, Rows
from rules.sequential.mean_inputs import is_rate
from rules.sequential.units.hourly_cap import PointUnits
from rules.spec.expressions import Expression
from rules.state import Parts, RowSet, RowSets, prefixed, under
from rules.stats.sufficient_statistics import Points

_QUEUES = 16  # independent pairing queues, so that neighbours in a stream, often alike, seldom pair
# These field names are stored. `line` is the series, and `beyond` marks a value that is out of range.
_PLACE = [("line", "i8"), ("time", "f8"), ("tick", "f8"), ("beyond", "?")]
# `key` identifies one version of one label, and becomes 0 when that is taken back. `luck` is a hash of the
# event's id, which gives the label's queue and its place in it.
_HASHES = [("key", "u8"), ("luck", "u8"), ("unit", "u8")]
_LABEL = np.dtype([*_PLACE, *_HASHES, ("proxy", "f8"), ("truth", "f8"), ("sign", "f8")])
_PAIR = np.dtype([*_PLACE, ("keys", "u8", 2), ("score", "f8"), ("units", "u8", 2)])


class LabelPairs:
    """Forms the pairs, and undoes those whose labels are corrected.

    Within a tick, labels are ordered by a hash, so the order of a file has no effect. Each label then pairs
    with the one before it in its queue, if that is unpaired. With a bool truth, a label pairs only with its
    opposite, which cannot favour any proxy. Other truths pair regardless, and a pair of equal truths is
    discarded.
    """

    def __init__(self, context: Context, proxy: Expression, truth: Expression, unit: str | None) -> None:
        self.proxy, self.truth, self._unit = proxy, truth, unit
        self.bool_truth = is_rate(truth, context.schema)
        self._queues = _QUEUES if context.timed else 1
        self._correctable = context.correctable
        self._new: list[NDArray[Any]] = []
        self._waiting = np.empty(0, _LABEL)
        self._hours: dict[int, NDArray[Any]] = {}
        self._changed: set[int | None] = set()  # hours, and None for the waiting labels
        self._waiting_saved, self._hours_saved = RowSet(), RowSets()

    def add(self, rows: Rows, chosen: Mask | bool = True) -> Mask:
        """Queue the usable rows among the `chosen` ones for `take`. Returns which of all rows are usable."""
        proxy, truth = rows.values(self.proxy), rows.values(self.truth)
        usable = ~np.isnan(proxy) & ~np.isnan(truth)
        paired = usable & chosen
        rows, proxy, truth = rows.subset(paired), proxy[paired], truth[paired]
        beyond = rows.beyond | np.isinf(proxy) | np.isinf(truth)
        labels = np.zeros(len(proxy), _LABEL)
        columns = {"line": rows.series, "time": rows.time, "tick": rows.tick, "sign": rows.sign}
        for name, column in (columns | {"proxy": proxy, "truth": truth, "beyond": beyond}).items():
            labels[name] = column
        if ID in rows.frame.column_names:
            labels["luck"] = rows.frame[ID].to_numpy()
        if self._unit:
            labels["unit"] = PointUnits.of(rows, self._unit).units[:, 0]
        if len(labels):
            self._new.append(labels)
        return usable

    def take(self, now: float) -> tuple[Points, PointUnits, Ints] | None:
        """Since the last call: the pairs formed and undone, their units, and the series of each new label."""
        if not self._new:
            return None
        new, self._new = np.concatenate(self._new), []
        new["tick"] = np.minimum(new["tick"], now)
        if not new["luck"].any():
            # Without ids, identical labels are told apart by numbering them.
            content = _hash(new["time"], new["proxy"], new["truth"], new["line"])
            order = np.argsort(content)
            copy_number = np.arange(len(new)) - run_first(run_starts(content[order]))
            new["luck"][order] = _hash(content[order], copy_number)
        new["key"] = _hash(new["luck"], new["line"], new["proxy"], new["truth"]) | np.uint64(1)
        series = new["line"][new["sign"] > 0]
        formed = self._pair(new[new["sign"] > 0])
        counted = formed[formed["keys"].all(axis=1)]
        if self._correctable:
            self._remember(formed)
        undone = self._take_back(new[new["sign"] < 0])
        for hour in [hour for hour in self._hours if (hour + 2) * HOUR < now - self._correctable]:
            del self._hours[hour]
            self._changed.add(hour)
        self._changed.add(None)
        pairs, sign = np.concatenate([counted, undone]), np.repeat([1.0, -1.0], [len(counted), len(undone)])
        order = np.flatnonzero(~np.isnan(pairs["score"]))
        order = order[np.argsort(pairs["tick"][order], kind="stable")]
        pairs, sign = pairs.take(order), sign[order]
        points = Points(pairs["line"], pairs["time"], pairs["tick"], sign, pairs["score"], pairs["beyond"])
        return points, PointUnits(pairs["units"], pairs["keys"].sum(axis=1)), series

    def _pair(self, added: NDArray[Any]) -> NDArray[Any]:
        """The pairs that these labels complete. The last label of a queue waits if it is left over."""
        self._waiting["tick"] = -np.inf
        labels = np.concatenate([self._waiting, added])
        queue = labels["line"] * self._queues + (labels["luck"] % self._queues).astype(np.int64)
        order = np.argsort(labels["luck"], kind="stable")
        order = order[np.lexsort((labels["tick"][order], queue[order]))]
        firsts, truth = run_starts(queue[order]), labels["truth"][order]
        can_pair = ~firsts & (truth != np.roll(truth, 1)) if self.bool_truth else ~firsts
        # Within a stretch of labels that can each pair with the one before, every other one does.
        second = (np.arange(len(can_pair)) - run_first(~can_pair)) % 2 == 1
        self._waiting = labels.take(order[run_ends(firsts) & ~second])
        # A label that stayed unpaired is stored as a pair with one key of 0. Otherwise a correction that
        # retracts it could remove a later copy of the same label.
        skipped = ~firsts & ~second & ~np.roll(second, 1) & bool(self._correctable)
        ends = np.flatnonzero(second | skipped)
        a, b = (labels.take(order[ends - back]) for back in (1, 0))
        b["key"][skipped[ends]] = 0
        pairs = np.zeros(len(a), _PAIR)
        pairs["line"], pairs["time"], pairs["tick"] = a["line"], np.minimum(a["time"], b["time"]), b["tick"]
        pairs["beyond"], pairs["keys"] = a["beyond"] | b["beyond"], np.column_stack([a["key"], b["key"]])
        # A pair has no unit unless both of its labels have one.
        units = np.column_stack([a["unit"], b["unit"]])
        pairs["units"] = units * units.all(axis=1, keepdims=True)
        pairs["score"] = pair_scores(a["proxy"], a["truth"], b["proxy"], b["truth"])
        return pairs.take(np.argsort(pairs["tick"], kind="stable"))

    def _remember(self, pairs: NDArray[Any]) -> None:
        """Keep pairs by the hour of their tick, for as long as a correction could undo them."""
        hours = (pairs["tick"] // HOUR).astype(np.int64)
        firsts = np.flatnonzero(run_starts(hours))
        for hour, part in zip(hours[firsts].tolist(), np.split(pairs, firsts[1:]), strict=False):
            self._hours[hour] = np.concatenate([self._hours.get(hour, pairs[:0]), part])
            self._changed.add(hour)

    def _take_back(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Undo the pairs of these labels. Their partners are not paired again."""
        if not len(labels):
            return np.empty(0, _PAIR)
        ticks: dict[int, list[float]] = {}
        for key, tick in zip(labels["key"].tolist(), labels["tick"].tolist(), strict=True):
            ticks.setdefault(key, []).append(tick)
        keys, undone = np.unique(labels["key"]), [np.empty(0, _PAIR)]

        def gone(held: NDArray[Any]) -> Floats:
            """Zero the keys that are taken back, the oldest copy first, and return the tick of each."""
            when = np.full(held.shape, np.inf)
            for at in map(tuple, np.argwhere(keys[np.searchsorted(keys[:-1], held)] == held)):
                if due := ticks[int(held[at])]:
                    when[at], held[at] = due.pop(0), 0
            return when

        for hour, pairs in sorted(self._hours.items()):
            keys_before = pairs["keys"].copy()
            whole, when = keys_before.all(axis=1), gone(pairs["keys"]).min(axis=1)
            if (hit := when < np.inf).any():
                self._changed.add(hour)
                undone.append(pairs[hit & whole])
                undone[-1]["keys"] = keys_before[hit & whole]
                undone[-1]["tick"] = np.maximum(undone[-1]["tick"], when[hit & whole])
        gone(self._waiting["key"])
        return np.concatenate(undone)

    def forget(self, series: Ints) -> None:
        self._waiting = self._waiting[~np.isin(self._waiting["line"], series)]
        self._changed.add(None)
        for hour, pairs in self._hours.items():
            if (gone := np.isin(pairs["line"], series)).any():
                self._hours[hour] = pairs[~gone]
                self._changed.add(hour)

    def dump(self) -> Parts:
        changed, self._changed = self._changed, set()
        parts = self._hours_saved.dump({hour: self._hours.get(hour) for hour in changed if hour is not None})
        if None in changed:
            parts |= prefixed("waiting", self._waiting_saved.dump(self._waiting))
        return parts

    def load(self, parts: dict[str, bytes]) -> None:
        if waiting := under("waiting", parts):
            self._waiting = self._waiting_saved.load(waiting, _LABEL.names or ())
        hours = {name: blob for name, blob in parts.items() if not name.startswith("waiting/")}
        for hour, pairs in self._hours_saved.load(hours, _PAIR.names or ()).items():
            self._hours[hour] = pairs.take(np.argsort(pairs["tick"], kind="stable"))


def pair_scores(proxy: Floats, truth: Floats, other_proxy: Floats, other_truth: Floats) -> Floats:
    """1 where the proxy orders a pair as the truth does, a half if the proxies tie, NaN if the truths do."""
    score = np.where(proxy == other_proxy, 0.5, (proxy > other_proxy) == (truth > other_truth))
    return np.where(truth == other_truth, np.nan, score)


def _hash(*columns: NDArray[Any]) -> NDArray[np.uint64]:
    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = mixed(hashes ^ np.ascontiguousarray(column).view(np.uint64))
    return hashes
