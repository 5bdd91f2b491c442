"""Computes the increments in a page of samples, given the last sample of each series.

Only stored samples are compared. Nothing is extrapolated, so every increment is a whole count.
"""

import base64
import hashlib
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from connectors.prometheus.samples import Samples
from connectors.prometheus.selectors import NUMERIC_LABELS
from rules.core.frame import Floats, Ints, Mask
from rules.core.hashing import Keys
from rules.core.sorted_runs import previous, run_ends, run_starts

LastSamples = NDArray[np.void]
"""The last sample of each series, in the order of its key."""

SKEW = 10.0
"""The seconds by which a sample's timestamp may be off.

A sample is stamped with the start of its scrape, and by default a scrape may take this long.
"""
DIP = 7 / 8
"""A counter that falls within `SKEW` but keeps this share of its value was read out of order, not reset."""
REPLICAS = 5
"""The most consecutive samples in a dip. Each lagging Prometheus replica can contribute one."""

_LAST = np.dtype([("key", "<u8"), ("time", "<f8"), ("value", "<f8"), ("created", "<f8")])


def packed(last_seen: LastSamples) -> str:
    """Text for a cursor: about 15 bytes for each series, since times and small counts compress well."""
    planes = last_seen.view(np.uint8).reshape(-1, _LAST.itemsize).T.tobytes()
    return base64.b64encode(pa.compress(planes, "zstd", asbytes=True)).decode()


def unpacked(text: str, count: int) -> LastSamples:
    if not count:
        return np.empty(0, _LAST)
    planes = pa.decompress(base64.b64decode(text), count * _LAST.itemsize, "zstd", asbytes=True)
    return np.frombuffer(planes, np.uint8).reshape(_LAST.itemsize, count).T.copy().view(_LAST).ravel()


def digest(content: bytes) -> bytes:
    return hashlib.blake2b(content, digest_size=8).digest()


def identity(labels: dict[str, str]) -> bytes:
    """Serialize labels canonically: sorted, without empty ones, and with numeric labels normalized."""
    if "" in labels.values():
        labels = {name: value for name, value in labels.items() if value}
    for name in NUMERIC_LABELS:
        if name in labels:
            with suppress(ValueError):
                labels = labels | {name: repr(float(labels[name]))}
    return orjson.dumps(labels, option=orjson.OPT_SORT_KEYS)


def last_samples(last_seen: LastSamples, keys: Keys) -> LastSamples:
    """The last sample of each key. A key that was never seen gets the value 0 at time -inf."""
    last = np.zeros(len(keys), _LAST)
    last["time"] = -np.inf
    if len(last_seen):
        found = last_seen[np.minimum(np.searchsorted(last_seen["key"], keys), len(last_seen) - 1)]
        last = np.where(found["key"] == keys, found, last)
    return last


class CounterSteps(NamedTuple):
    """New samples, each with the previous sample of its series. `owner` is the index of that series."""

    owner: Ints
    time: Floats
    value: Floats
    time_before: Floats
    value_before: Floats
    reset: Mask

    def where(self, chosen: Mask | Ints) -> "CounterSteps":
        return CounterSteps._make(column[chosen] for column in self)

    def rise(self, reset: Mask) -> Floats:
        return np.where(reset, self.value, self.value - self.value_before)


def advance(
    last_seen: LastSamples, samples: Samples, keys: Keys, usable: Mask, merged: Mask
) -> tuple[CounterSteps, LastSamples]:
    """The steps to each new usable sample, and the updated last samples. Pages may overlap.

    `merged` marks the counters whose samples may come from several Prometheus replicas. A small dip between
    two of those is flattened, since as a reset it would count the counter's whole value again.
    """
    last = last_samples(last_seen, keys)
    new = np.flatnonzero(usable & (samples.time > last["time"][samples.owner]))
    new = new[np.lexsort((samples.time[new], keys[samples.owner[new]]))]
    new = new[run_starts(keys[samples.owner[new]], samples.time[new])]
    owner, after = samples.owner[new], np.empty(len(new), _LAST)
    after["key"], after["time"], after["value"] = keys[owner], samples.time[new], samples.value[new]
    after["created"] = np.array([series.created for series in samples.series])[owner]
    begins = run_starts(after["key"])
    before = np.where(begins, last[owner], np.roll(after, 1))
    for _ in range(REPLICAS):  # each round levels one more sample of a dip
        fell = (DIP * before["value"] <= after["value"]) & (after["value"] < before["value"])
        if not (dips := fell & merged[owner] & (after["time"] - before["time"] < SKEW)).any():
            break
        after["value"][dips] = before["value"][dips]
        before = np.where(begins, last[owner], np.roll(after, 1))
    recreated = (after["created"] > before["created"]) & (before["created"] > 0)
    reset = (after["value"] < before["value"]) | recreated
    both = np.concatenate([after[run_ends(begins)], last_seen])
    steps = CounterSteps(owner, after["time"], after["value"], before["time"], before["value"], reset)
    return steps, both[np.unique(both["key"], return_index=True)[1]]


class HistogramBuckets(NamedTuple):
    owner: Ints
    time: Floats
    low: Floats
    high: Floats
    observations: Floats
    resets: int


def buckets(steps: CounterSteps, histogram: Ints, edge: Floats) -> HistogramBuckets:
    """The new observations in each bucket. For each series, `histogram` and `edge` identify its bucket.

    A histogram resets as a whole, even if some buckets have already passed their old counts. A bucket edge
    that the previous scrape lacked is ignored for one step, so its observations fall into a wider bucket.
    """
    steps = steps.where(np.lexsort((edge[steps.owner], steps.time, histogram[steps.owner])))
    begins = run_starts(histogram[steps.owner], steps.time)
    reading, starts = np.cumsum(begins) - 1, np.flatnonzero(begins)
    comparable = steps.time_before == np.maximum.reduceat(steps.time_before, starts)[reading]
    restarted = np.logical_or.reduceat(steps.reset & comparable, starts)
    kept = comparable | restarted[reading]
    steps, reading = steps.where(kept), reading[kept]
    begins, rise = run_starts(reading), steps.rise(restarted[reading])
    # If requests finish while the page is written, the cumulative counts may fall from one bucket to the
    # next. Make them non-decreasing, and cap them at the last bucket, which holds the total. Complex numbers
    # are ordered by their real part first, so this running maximum restarts at each reading. With
    # `sorted_runs.running_max`, such a page takes over twice the CPU.
    below = np.minimum(np.maximum.accumulate(reading + 1j * rise).imag, rise[run_ends(begins)][reading])
    count = below - previous(below, begins, 0)
    high = edge[steps.owner]
    low, some = previous(high, begins, -np.inf), count > 0
    return HistogramBuckets(
        steps.owner[some], steps.time[some], low[some], high[some], count[some], int(restarted.sum())
    )
