"""The `prometheus` source, which reads raw samples from the query API of Prometheus, Thanos and the like."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from connectors.http_pull.base_classes import EndpointReader
from connectors.prometheus.sample_frames import SampleFrames
from connectors.prometheus.samples import Samples, Series, check_series
from connectors.prometheus.selectors import Matcher, Selector
from connectors.prometheus.settings import Metrics
from connectors.source import Batch, Reader, SourceError, TooMuch
from rules.core.frame import Floats, Ints, Mask
from rules.core.quantities import DAY, HOUR, MINUTE, Duration

PAGE_SAMPLES = 200_000
MAX_SAMPLES = 4_000_000
"""The most samples in one page, summed over all selectors."""
FIRST_PAGE, LONGEST_PAGE = 15 * MINUTE, 6 * HOUR
MANY_SERIES = 5000
"""From this many series on, the first page covers only `overlap`, as `FIRST_PAGE` is often too large."""
BASELINE = 10 * MINUTE
"""How far before the start a series' last value is looked for."""
LAG = HOUR
"""How far behind our clock a feed may run, as remote writes do while they catch up."""
YOUNG = 10 * MINUTE
"""A process older than this at its first scrape was already serving before Prometheus found it."""
OLDEST, SEARCH = 3600 * DAY, 30 * DAY
"""How far back the first sample is searched for, and in what steps. Cortex refuses much longer ranges."""
_NOT_PROMETHEUS = "the reply is not that of Prometheus; `url` is the part before /api/v1"


class _SeriesSamples(NamedTuple):
    labels: dict[str, str]
    times: Floats
    values: Floats


class Prometheus(Metrics):
    cursor_keys = (*Metrics.cursor_keys, "through")

    type: Literal["prometheus"]
    overlap: Duration = 2 * MINUTE
    """How much is read again, for samples that are stored late. Keep it above the scrape interval."""

    def rewind_cursor(self, cursor: dict[str, Any], now: float) -> dict[str, Any]:
        return super().rewind_cursor(cursor, now) | {"through": min(cursor["through"], now)}

    def reader(self, folder: Path) -> Reader:
        return PrometheusReader(self, folder)


class PrometheusReader(EndpointReader[Prometheus]):
    """Reads overlapping pages. A sample is new if it is later than the last one of its series.

    So it does not matter whether a range includes its left edge, as in Prometheus 2, or not, as in 3.
    """

    def read(self, cursor: Any, now: float) -> Iterator[Batch]:
        through = cursor["through"] if cursor else self._start(now)
        readings = SampleFrames(self.source, cursor, through, self.source.overlap)
        newest = readings.last_seen["time"].max(initial=through - LAG if cursor else through)
        begin = min(through, now, float(newest)) - (BASELINE if readings.added else 0)
        span = FIRST_PAGE if len(readings.last_seen) < MANY_SERIES else self.source.overlap
        while True:
            end = min(begin + span, now)
            window = (begin - self.source.overlap, end)
            try:
                samples = self._samples(*window)
            except TooMuch:
                if end - begin <= self.source.overlap / 8:
                    raise
                span = (end - begin) / 4
                continue
            batch = readings.take(
                samples, partial(self._preexisting, samples, window, not len(readings.last_seen))
            )
            through = max(through, end)
            yield replace(batch, cursor=readings.cursor() | {"through": through})
            if end >= now:
                return
            growth = min(PAGE_SAMPLES / (len(samples.time) + 1), 4)
            begin, span = end, min(max(span * growth, min(span, self.source.overlap)), LONGEST_PAGE)

    def probe(self) -> str:
        found = {name: self._query(f"count({selector})") for name, selector in self.source.selectors.items()}
        with _expecting_prometheus():
            counts = {name: int(result[0]["value"][1]) if result else 0 for name, result in found.items()}
        return self.source.matches(counts)

    def _start(self, now: float) -> float:
        """The time of the first read. For `beginning`, it bisects to within an hour of the first sample."""
        start = self.source.start_time(now)
        if start is None or start > -math.inf:
            return now if start is None else start
        empty_until = now - OLDEST
        while empty_until < now and not self._has_series(empty_until, empty_until + SEARCH):
            empty_until += SEARCH
        found_by = min(empty_until + SEARCH, now)
        while found_by - empty_until > HOUR:
            middle = (empty_until + found_by) // 2
            if self._has_series(empty_until, middle):
                found_by = middle
            else:
                empty_until = middle
        return min(empty_until, now)

    def _has_series(self, begin: float, end: float) -> bool:
        """Whether any selected series exists in this period.

        It asks for metric names, since VictoriaMetrics lists other labels even where there is no series.
        """
        match = [*map(str, self.source.selectors.values())]
        asked = {"match[]": match, "start": f"{begin:.3f}", "end": f"{end:.3f}"}
        return bool(self._ask("GET", "label/__name__/values", params=asked))

    def _preexisting(
        self, samples: Samples, window: tuple[float, float], first_read: bool, owner: Ints, time: Floats
    ) -> Mask:
        """Which of these series, first seen at these times, hold counts from before their first scrape.

        If the target was scraped successfully before and lacked the series, the series is new and counts from
        0. A new target's series are new too, unless they are among the first samples that the source finds,
        or the process is older than `YOUNG`. If the start time of the process is unknown, it is taken to be
        old if the same address was scraped under other labels until just before.
        """
        instances = {samples.series[at].labels.get("instance", "") for at in owner}
        among = (Matcher("instance", "=~", "|".join(map(re.escape, sorted(instances)))),)
        targets = defaultdict(list)
        for name in ("up", "process_start_time_seconds"):
            for labels, times, values in self._range(Selector(name, among), *window):
                targets[labels.get("instance")].append((name, labels, times, values))
        first_scrapes_end = samples.time.min() + self.source.overlap if first_read else -math.inf

        def is_preexisting(series: Series, seen: float) -> bool:
            starts, relabelled = [], False
            for name, labels, times, values in targets.get(series.labels.get("instance"), ()):
                is_own = labels.items() <= series.labels.items()
                if name != "up":
                    starts += list(values[times == seen]) if is_own else []
                elif not (is_own and seen in times):
                    relabelled |= seen - self.source.overlap <= times[-1] < seen and bool(values[-1])
                elif values[times < seen].any():
                    return False
            return seen <= first_scrapes_end or (min(starts) < seen - YOUNG if starts else relabelled)

        return np.array(
            [is_preexisting(samples.series[at], seen) for at, seen in zip(owner, time, strict=True)], bool
        )

    def _samples(self, begin: float, end: float) -> Samples:
        series, times, values = [], [np.empty(0)], [np.empty(0)]
        for field, selector in self.source.selectors.items():
            for labels, time, value in self._range(selector, begin, end):
                series.append(Series(field, labels))
                times.append(time)
                values.append(value)
            check_series(len(series))
            if sum(map(len, times)) > MAX_SAMPLES:
                raise TooMuch(f"over {MAX_SAMPLES:,} samples lie within `overlap`; narrow the selectors")
        owner = np.repeat(np.arange(len(series)), list(map(len, times[1:])))
        return Samples(series, owner, np.concatenate(times), np.concatenate(values), merged=True)

    def _range(self, selector: Selector, begin: float, end: float) -> list[_SeriesSamples]:
        span = math.ceil((end - begin) * 1000)
        result = self._query(f"{selector}[{span}ms]", time=f"{end:.3f}")
        if not all(isinstance(found, _SeriesSamples | dict) for found in result):
            raise SourceError(_NOT_PROMETHEUS)
        # Those that are still dicts are native histograms, which are not read.
        return [found for found in result if isinstance(found, _SeriesSamples)]

    def _query(self, query: str, **more: str) -> Any:
        form = {"query": query, "timeout": f"{self.source.timeout:.3f}", **more}
        data = self._ask("POST", "query", data=form)
        with _expecting_prometheus():
            return list(data["result"] or ())

    def _ask(self, method: str, path: str, **request: Any) -> Any:
        reply = self.client.json(method, f"/api/v1/{path}", _compact, **request)
        if not isinstance(reply, dict) or reply.get("status") != "success":
            raise SourceError(_NOT_PROMETHEUS)
        # A series that is missing now would later be mistaken for a new one.
        if warning := reply.get("warnings") or (reply.get("isPartial") and "isPartial"):
            raise SourceError(f"the reply may be incomplete: {self.client.quoted(str(warning))}")
        return reply.get("data")


def _compact(found: dict[str, Any]) -> Any:
    """A series' samples as arrays, which are a tenth the size of their lists."""
    if not isinstance(found.get("values"), list) or not found["values"]:
        return found
    with _expecting_prometheus():
        found["metric"].pop("__name__", None)
        times, values = zip(*found["values"], strict=True)
        return _SeriesSamples(found["metric"], np.array(times, float), np.array(list(map(float, values))))


@contextmanager
def _expecting_prometheus() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise SourceError(_NOT_PROMETHEUS) from None
