"""Which events a span of a series is compared with, for each form of `compared_with`.

In every method, `series`, `entries` and `tick` have one entry for each look, and `starts` has the axes (look,
span). Every choice depends on times and counts, and never on the values that are tested.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

import numpy as np
from xxhash import xxh3_64_intdigest

from rules.core.frame import Floats, Ints, Mask
from rules.model.compared_constraint import Ago, Compared
from rules.model.evidence import Context, Rows
from rules.model.slice_numbering import slice_keys
from rules.model.version_order import BESIDE
from rules.sequential.baselines.archive import LONG_AGO, NO_ENTRY, Archive, EvenSpans, Key
from rules.stats.spans.alpha_allocation import Spans
from rules.stats.spans.evaluation_points import SeriesTicks
from rules.stats.spans.low_traffic_lookback import oldest_tested
from rules.stats.spans.span_sum_queries import SpanSums
from rules.stats.sufficient_statistics import events
from rules.wording.baselines import baseline_name, empty_baseline, why_no_predecessor

_UNKNOWN = NO_ENTRY - 1
_PAST_BUCKETS = 168  # for a week, each is an hour


class Baselines(ABC):
    """The baselines of all of one constraint's series."""

    def __init__(self, constraint: Compared, context: Context, archive: Archive) -> None:
        self._constraint, self._context, self.archive = constraint, context, archive
        self._most = 2 * constraint.max_slices + 16  # entries
        self._lookups: dict[Hashable, Ints] = {}
        self._revision = archive.revision

    @abstractmethod
    def sums(self, series: Ints, entries: Ints, tick: Floats, starts: Floats, until: Floats | None) -> Floats:
        """The baseline's sums, with the axes (look, span, column). `until` is as in `SpanSums.until`."""

    def name(self, entry: int) -> str:
        """The words that name this entry's baseline in a summary, such as `in the reference`."""
        version = self.archive.key(entry)[0] if self._constraint.uses_releases else None
        return baseline_name(self._constraint, self._context.schema, version)

    def why_none(self, series: int) -> str:
        """A sentence for a series whose baseline has no events."""
        constraint, schema = self._constraint, self._context.schema
        other_fields = self.key(series)[1:] if constraint.uses_releases else self.key(series)
        return self.why_none_is_needed(series) or empty_baseline(constraint, schema, bool(other_fields))

    def why_none_is_needed(self, series: int) -> str | None:
        """A sentence that explains why this series is expected to have no baseline, or None if it is not."""
        return None

    def key(self, series: int) -> Key:
        """The key of the series' slice in the archive."""
        return tuple(self._context.slice_of(series).values())

    def own_entries(self, series: Ints) -> Ints:
        """The entries in which these series' events are kept, to serve as a baseline later."""
        for one in np.unique(series[self._find(series) == NO_ENTRY]).tolist():
            self.archive.entry(self.key(one))
        return self._find(series)

    def entries(self, series: Ints, tick: Floats, violated: Ints) -> Ints:
        """The entry that each look is compared with. `violated` has the series with an open incident."""
        return self._find(series)

    def period(self, series: Ints, entries: Ints, tick: Floats) -> tuple[Floats, Floats]:
        """The start and the end of the baseline of a series' whole window."""
        return np.full(len(series), LONG_AGO), np.full(len(series), np.inf)

    def present(self, series: Ints, entries: Ints, clock: float, enough: float) -> tuple[Floats, Floats]:
        """The start and the end of the baseline for events at the time `clock`.

        A subclass may return a shorter period than `period` does, as long as it holds `enough` events.
        """
        return self.period(series, entries, np.full(len(series), np.inf))

    def earliest(self, series: Ints) -> Floats:
        """The time from which each series has a baseline."""
        return np.full(len(series), -np.inf)

    def obsolete(self, live: Ints) -> Ints:
        """The entries that can be dropped, given the series that remain."""
        entries = np.array(list(self.archive.entries.values()), np.int64)
        newest_first = entries[np.argsort(-self.archive.buckets.newest(entries), kind="stable")]
        return np.setdiff1d(newest_first[self._most :], self._find(live))

    def forget_lookups(self) -> None:
        """Call it when series are forgotten, since other slices will take their numbers."""
        self._lookups, self._revision = {}, self.archive.revision

    def _find(self, series: Ints) -> Ints:
        """The entry of each series' own slice, or `NO_ENTRY`."""
        return self._looked_up("own", series, lambda key: self.archive.entries.get(key, NO_ENTRY))

    def _looked_up(self, name: Hashable, series: Ints, of_key: Callable[[Key], int]) -> Ints:
        """The result of `of_key` for each series' key. It is cached under `name` until the entries change."""
        if self._revision != self.archive.revision:
            self.forget_lookups()
        known = self._lookups.get(name, np.zeros(0, np.int64))
        if (lacking := int(series.max(initial=-1)) + 1 - len(known)) > 0:
            known = self._lookups[name] = np.append(known, np.full(lacking, _UNKNOWN))
        if len(new := np.unique(series[known[series] == _UNKNOWN])):
            known[new] = [of_key(self.key(one)) for one in new.tolist()]
        return known[series]


class FromReference(Baselines):
    """Compares each series with a frozen reference. All versions share it, so its keys omit the version."""

    def __init__(self, constraint: Compared, context: Context, width: int) -> None:
        super().__init__(constraint, context, Archive(EvenSpans(1, 1), width))
        self._fields = constraint.slice_types(context.schema)
        self._fields.pop(context.schema.version or "", None)

    def key(self, series: int) -> Key:
        values = self._context.slice_of(series)
        return tuple(values[name] for name in self._fields)

    def restart(self, reference: Rows) -> Rows:
        """Empty the archive, and create entries for the largest slices of a new reference.

        Returns the rows of those slices, with each row's entry in place of its series.
        """
        self.archive.drop(np.array(list(self.archive.entries.values()), np.int64))
        codes, keys = slice_keys(reference.frame, self._fields)
        entries = np.full(len(keys), NO_ENTRY)
        for code in np.argsort(-np.bincount(codes, minlength=len(keys)))[: self._most].tolist():
            entries[code] = self.archive.entry(keys[code])
        rows = replace(reference, series=entries[codes])
        return rows.subset(rows.series != NO_ENTRY)

    def sums(self, series: Ints, entries: Ints, tick: Floats, starts: Floats, until: Floats | None) -> Floats:
        whole = self.archive.sums.sums(entries, tick, np.zeros((len(tick), 1)))
        return np.broadcast_to(whole, (*starts.shape, whole.shape[-1]))

    def obsolete(self, live: Ints) -> Ints:
        return np.empty(0, np.int64)


class FromPast(Baselines):
    """The same span of the same series some time earlier, widened to whole buckets."""

    def __init__(self, constraint: Compared, context: Context, width: int, ago: float, buckets: int) -> None:
        self._step = float(round(ago / buckets))  # the width of a bucket
        self._shift = round(ago / self._step) * self._step
        spans = EvenSpans(self._step, self._shift + context.window + 2 * self._step)
        super().__init__(constraint, context, Archive(spans, width))

    def period(self, series: Ints, entries: Ints, tick: Floats) -> tuple[Floats, Floats]:
        newest = np.maximum(self.archive.sums.newest(entries, tick), LONG_AGO)
        start = self.archive.spans.bucket(newest - self._context.window)
        return start - self._shift, newest + self._step - self._shift

    def sums(self, series: Ints, entries: Ints, tick: Floats, starts: Floats, until: Floats | None) -> Floats:
        oldest, end = (time[:, None] for time in self.period(series, entries, tick))
        if until is not None:
            end = np.clip(np.ceil(until[:, None] / self._step) * self._step - self._shift, oldest, end)
        starts = np.clip(self.archive.spans.bucket(starts) - self._shift, oldest, end)
        sums: Floats = self.archive.sums.sums(entries, tick, starts)
        return sums - self.archive.sums.sums(entries, tick, end)

    def present(self, series: Ints, entries: Ints, clock: float, enough: float) -> tuple[Floats, Floats]:
        end = np.full((len(series), 1), (clock // self._step + 1) * self._step - self._shift)
        starts = end - self._step * np.arange(1, self._context.window // self._step + 1)
        counts = events(
            self.archive.sums.sums(entries, np.full(len(series), np.inf), np.hstack([end, starts]))
        )
        too_few = (counts[:, 1:-1] - counts[:, :1] < enough).sum(axis=1)
        return starts[np.arange(len(series)), too_few], end[:, 0]

    def earliest(self, series: Ints) -> Floats:
        return self.archive.began(self._find(series)) + self._shift


class FromPreviousVersion(Baselines):
    """The same slice of the previous version: over the same span while both serve, or else its last window.

    The version is the first of a slice's fields.
    """

    def __init__(self, constraint: Compared, context: Context, width: int, spans: Spans) -> None:
        super().__init__(constraint, context, Archive(spans, width))
        self._releases = context.releases

    def entries(self, series: Ints, tick: Floats, violated: Ints) -> Ints:
        in_incident = set(map(self._version, violated.tolist()))
        chosen, codes = np.full(len(series), NO_ENTRY), self._looked_up("version", series, _version_code)
        for code in np.unique(codes):
            own = codes == code
            chosen[own] = self._previous_entries(series[own], tick[own], in_incident)
        return chosen

    def _previous_entries(self, series: Ints, tick: Floats, in_incident: set[str]) -> Ints:
        """The previous version's entry for each look, or `NO_ENTRY`. All looks must be of one version."""
        version, candidates = self._version(int(series[0])), []

        def state_of(earlier: str) -> tuple[Mask, Mask]:
            candidates.append(entries := self._find_under(series, earlier))
            has_events = self.archive.sums.newest(entries, tick) > -np.inf
            return has_events, np.full(len(tick), earlier in in_incident)

        position = self._releases.previous(version, tick, self._constraint.name, state_of)
        chosen: Ints = np.array([*candidates, np.full(len(tick), NO_ENTRY)])[position, np.arange(len(tick))]
        return chosen

    def period(self, series: Ints, entries: Ints, tick: Floats) -> tuple[Floats, Floats]:
        def alone(some: Ints) -> Iterator[tuple[Ints, Ints]]:
            yield np.arange(len(some)), some[:, None]

        spans, sums = self.archive.spans, self.archive.sums
        newest, first = np.maximum(sums.newest(entries, tick), 0), self.archive.began(entries)
        oldest = oldest_tested(spans, sums, alone, SeriesTicks(entries, tick), newest, newest, first)
        return oldest, np.full(len(series), np.inf)

    def sums(self, series: Ints, entries: Ints, tick: Floats, starts: Floats, until: Floats | None) -> Floats:
        archive, own = self.archive, self._find(series)
        oldest = self.period(series, entries, tick)[0][:, None]
        # Start the baseline no earlier than the new version's first event. Otherwise the two would cover
        # different times of day, and that difference would be blamed on the new version.
        starts = np.maximum(starts, np.nan_to_num(archive.began(own), posinf=0)[:, None])

        def stored_starts(some: Ints) -> Floats:
            """The starts, rounded down to the merged buckets of these entries."""
            return archive.spans.merged(starts, np.maximum(archive.sums.newest(some, tick), 0)[:, None])

        def in_span(sums: SpanSums, some: Ints, first: Floats) -> Floats:
            found = sums.sums(some, tick, first)
            if until is None:
                return found
            return found - sums.sums(some, tick, np.maximum(first, until[:, None]))

        # Use the previous version's events in the same span if there are enough, and else its last window.
        counts, same = archive.sums.counts, np.maximum(stored_starts(entries), oldest)
        own_events = events(in_span(counts, own, stored_starts(own)))
        beside = events(in_span(counts, entries, same)) >= BESIDE * own_events
        last_window = archive.sums.sums(entries, tick, oldest)
        return np.where(beside[..., None], in_span(archive.sums, entries, same), last_window)

    def why_none_is_needed(self, series: int) -> str | None:
        return why_no_predecessor(self._releases, self._version(series), self._constraint.name)

    def obsolete(self, live: Ints) -> Ints:
        serving = set(map(self._version, live.tolist()))
        needed = self._releases.needed().union(serving, *map(self._releases.predecessors, serving))
        unused = [entry for key, entry in self.archive.entries.items() if key[0] not in needed]
        return np.union1d(np.array(unused, np.int64), super().obsolete(live))

    def _find_under(self, series: Ints, version: str) -> Ints:
        """The entries of the same slices under another version."""
        known = self.archive.entries
        return self._looked_up((version,), series, lambda key: known.get((version, *key[1:]), NO_ENTRY))

    def _version(self, series: int) -> str:
        return self.key(series)[0]


def within_budget(constraint: Compared) -> Compared:
    """The constraint with the budget that its two-sample test may spend.

    `docs/constraints/references.md` says why.
    """
    if isinstance(constraint.compared_with, Ago):
        return with_share(constraint, 1 / 5)
    return with_share(constraint, 1 if constraint.uses_reference else 1 / 2)


def with_share(constraint: Compared, share: float) -> Compared:
    """The constraint with this share of its budget of false alarms."""
    budget = constraint.false_alarm._replace(chance=constraint.false_alarm.chance * share)
    return constraint.model_copy(update={"false_alarm": budget})


def baselines_of(
    constraint: Compared, context: Context, width: int, spans: Spans, buckets: int = _PAST_BUCKETS
) -> Baselines:
    """Create the baselines for the constraint's form of `compared_with`.

    `buckets` applies only to `ago`, and is the number of time buckets into which that interval is divided.
    """
    if isinstance(constraint.compared_with, Ago):
        return FromPast(constraint, context, width, constraint.compared_with.ago, buckets)
    if constraint.uses_reference:
        return FromReference(constraint, context, width)
    return FromPreviousVersion(constraint, context, width, spans)


def _version_code(key: Key) -> int:
    """A number that stands for the version of this slice."""
    return xxh3_64_intdigest(key[0].encode(errors="surrogatepass")) >> 1
