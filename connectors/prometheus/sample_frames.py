"""Converts pages of samples to frames, with a cursor that makes each sample count once."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from connectors.decode.typed_frames import typed
from connectors.prometheus import gauge_sums, increments
from connectors.prometheus.increments import CounterSteps, digest, identity
from connectors.prometheus.samples import Samples, Series, check_series
from connectors.prometheus.settings import NUMBER, Metrics
from connectors.source import Batch, Source
from rules.core.frame import TIME, Floats, Ints, Mask, bucket_count, low_edge, with_columns
from rules.core.quantities import DAY
from rules.core.sorted_runs import run_starts

REMEMBER = DAY
"""How long a series that has vanished is remembered."""

RowColumns = dict[str, Any]
_GROUP = "_group"


class SampleFrames:
    """The state of a source's series between reads. A selector that is new counts from `since`.

    `hold` is the longest that a gauge's sample stays current.
    """

    def __init__(self, source: Metrics, cursor: Any, since: float, hold: float) -> None:
        self.source, self.hold, saved = source, hold, cursor or {}
        self.last_seen = increments.unpacked(saved.get("last", ""), saved.get("series", 0))
        self.resets: int = saved.get("resets", 0)
        url = source.url.get_secret_value()
        self.field_keys = {
            name: digest(f"{name} {source.metrics[name]} {selector} {url}".encode()).hex()
            for name, selector in source.selectors.items()
        }
        known = saved.get("since", {})
        self.since: dict[str, float] = {key: known.get(key, since) for key in self.field_keys.values()}
        self.added = self.since.keys() != known.keys()
        self.matched = self.since.keys() & saved.get("matched", ())

    def cursor(self) -> dict[str, Any]:
        return {
            "since": self.since,
            "matched": sorted(self.matched),
            "resets": self.resets,
            "series": len(self.last_seen),
            "last": increments.packed(self.last_seen),
        }

    def forget(self, before: float) -> None:
        self.last_seen = self.last_seen[self.last_seen["time"] >= before]

    def take(self, samples: Samples, is_preexisting: Callable[[Ints, Floats], Mask] | None = None) -> Batch:
        """The rows for the new samples.

        A counter that is seen for the first time counts from 0, unless `is_preexisting`, given its series and
        that time, says that it was already counting before it was first scraped.
        """
        field_keys = [self.field_keys[series.field] for series in samples.series]
        names = (key.encode() + identity(s.labels) for key, s in zip(field_keys, samples.series, strict=True))
        keys = np.frombuffer(b"".join(map(digest, names)), "<u8")
        metrics = self.source.metrics
        metric = np.array([metrics[series.field] for series in samples.series], str)
        gauge = metric == "gauge"
        usable = gauge[samples.owner] | (np.isfinite(samples.value) & (samples.value >= 0))
        steps, self.last_seen = increments.advance(
            self.last_seen, samples, keys, usable, ~gauge & samples.merged
        )
        self.forget(samples.time.max(initial=-np.inf) - REMEMBER)
        check_series(len(self.last_seen))
        self.matched |= set(field_keys)

        since = np.array([self.since[key] for key in field_keys])[steps.owner]
        steps = steps.where(np.where(gauge[steps.owner], steps.time >= since, steps.time > since))
        unseen = np.isinf(steps.time_before) & ~gauge[steps.owner]
        if is_preexisting and steps.value[unseen].any():
            unseen[unseen] = is_preexisting(steps.owner[unseen], steps.time[unseen])
            steps = steps.where(~unseen)

        page = _SampleGroups(self.source, samples)
        counted = steps.where(metric[steps.owner] == "counter")
        self.resets += int(counted.reset.sum())
        parts = [page.counters(counted), page.gauges(steps.where(gauge[steps.owner]), self.hold)]
        for name in self.source.histograms:
            rows, resets = page.histogram(name, steps)
            parts.append(rows)
            self.resets += resets
        details: dict[str, Any] = {"series": len(self.last_seen), "resets": self.resets}
        if never := [name for name, key in self.field_keys.items() if key not in self.matched]:
            details["never_matched"] = {name: str(self.source.selectors[name]) for name in never}
        if not usable.all():
            details["no_counts"] = sorted({samples.series[at].field for at in set(samples.owner[~usable])})
        return page.batch(parts, details)


def _numbered(things: Iterable[Hashable]) -> tuple[Ints, list[Any]]:
    """Each thing's index among the distinct ones, and those in order of appearance."""
    places: dict[Hashable, int] = {}
    return np.array([places.setdefault(thing, len(places)) for thing in things], np.int64), list(places)


def _distinct(*columns: Any) -> tuple[Ints, Ints]:
    """Return one row index per distinct combination, sorted, and each row's index among the combinations."""
    order = np.lexsort(columns[::-1])
    begins = run_starts(*(column[order] for column in columns))
    place = np.empty(len(order), np.int64)
    place[order] = np.cumsum(begins) - 1
    return order[begins], place


def _edge(series: Series) -> float:
    try:
        return float(series.labels.get("le", "nan"))
    except ValueError:
        return np.nan


class _SampleGroups:
    """Series that agree in every declared label form a group, and a row is a group at one time."""

    def __init__(self, source: Metrics, samples: Samples) -> None:
        self.source, self.samples = source, samples
        self.field = np.array([series.field for series in samples.series], str)
        self.labels = {name: f for name, f in source.all_fields.items() if name not in source.metrics}
        self.read = list({*source.id, *(field.from_ or name for name, field in self.labels.items())})
        self.group, self.groups = _numbered(
            tuple([series.labels.get(label) or None for label in self.read]) for series in samples.series
        )

    def counters(self, steps: CounterSteps) -> RowColumns:
        group, rise = self.group[steps.owner], steps.rise(steps.reset)
        rows, place = _distinct(group, steps.time)
        return {_GROUP: group[rows], TIME: steps.time[rows]} | {
            name: np.bincount(place, rise * (self.field == name)[steps.owner]).astype(float)
            for name in self.source.counters
        }

    def gauges(self, steps: CounterSteps, hold: float) -> RowColumns:
        samples = self.samples
        # Complex numbers sort by group and then by time.
        rows = np.unique(self.group[steps.owner] + 1j * steps.time)
        found: RowColumns = {_GROUP: rows.real.astype(np.int64), TIME: rows.imag}
        for name in self.source.gauges:
            target, _ = _numbered(
                (series.labels.get("job"), series.labels.get("instance") or at)
                for at, series in enumerate(samples.series)
            )
            mine = (self.field == name)[samples.owner]
            owner, time = samples.owner[mine], samples.time[mine]
            first, end = (
                np.searchsorted(rows, self.group[owner] + 1j * moment)
                for moment in (time, gauge_sums.expiry(target[owner], time, hold))
            )
            total, some = gauge_sums.held_sum(first, end, samples.value[mine], len(rows))
            bounded = np.sign(np.abs(total)) if self.source.event_fields[name].type == "bool" else total
            found[name] = pa.array(bounded, mask=~some)
        return found

    def histogram(self, name: str, steps: CounterSteps) -> tuple[RowColumns, int]:
        series = self.samples.series
        edge = np.array([_edge(one) if one.field == name else np.nan for one in series])
        family, _ = _numbered(
            identity(one.labels | {"le": ""}) if one.field == name else b"" for one in series
        )
        new = increments.buckets(steps.where(~np.isnan(edge[steps.owner])), family, edge)
        group = self.group[new.owner]
        rows, place = _distinct(group, new.time, new.high, new.low)
        return {
            _GROUP: group[rows],
            TIME: new.time[rows],
            name: new.high[rows],
            low_edge(name): new.low[rows],
            bucket_count(name): np.bincount(place, new.observations).astype(float),
        }, new.resets

    def batch(self, parts: list[RowColumns], details: dict[str, Any]) -> Batch:
        """The rows in the order of time, each with its group's labels as typed fields."""
        rows = pa.concat_tables(map(pa.table, parts), promote_options="default").sort_by(TIME)
        cells = {
            label: pa.array([g[at] for g in self.groups], "string") for at, label in enumerate(self.read)
        }
        labels = typed(
            pa.table(cells | {_GROUP: np.arange(len(self.groups))}),
            Source.model_construct(
                type="labels",
                id=self.source.id,
                version=self.source.version,
                fields=self.labels | {_GROUP: NUMBER},
            ),
        )
        place = np.full(len(self.groups), -1)
        place[labels.frame[_GROUP].to_numpy().astype(np.int64)] = np.arange(len(labels.frame))
        place = place[rows[_GROUP].to_numpy()]
        kept = rows.filter(place >= 0)
        frame = with_columns(
            labels.frame.take(place[place >= 0]), dict(zip(kept.column_names, kept.columns, strict=True))
        )
        rejected = len(rows) - len(kept)
        return Batch(frame.drop_columns(_GROUP), rejected, labels.unreadable, labels.reasons, details=details)
