"""The settings that `prometheus` and `scrape` share: which field is read from which metric."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from connectors.http_pull.base_classes import Endpoint
from connectors.prometheus import increments
from connectors.prometheus.selectors import Selector, SeriesSelector
from rules.spec.settings_base import Problem
from rules.spec.source_schema import Field, FieldName, MetricType

NUMBER = Field.model_validate({"type": "number"})


class Metrics(Endpoint):
    cursor_keys: ClassVar[tuple[str, ...]] = ("since", "matched", "resets", "series", "last")

    counters: dict[FieldName, SeriesSelector] = {}
    """Field name to series selector. The field holds the counter's increments."""
    gauges: dict[FieldName, SeriesSelector] = {}
    """Field name to series selector. The field holds the gauge's readings."""
    histograms: dict[FieldName, SeriesSelector] = {}
    """Field name to series selector, with or without `_bucket`. The field holds the new observations."""

    @property
    def _declared(self) -> dict[MetricType, dict[str, Selector]]:
        return {"counter": self.counters, "gauge": self.gauges, "histogram": self.histograms}

    @property
    def metrics(self) -> dict[str, MetricType]:
        return {name: metric for metric, selectors in self._declared.items() for name in selectors}

    @property
    def selectors(self) -> dict[str, Selector]:
        """The series that each field is read from."""
        buckets = {
            name: replace(selector, name=selector.name.removesuffix("_bucket") + "_bucket")
            for name, selector in self.histograms.items()
        }
        return self.counters | self.gauges | buckets

    @property
    def event_fields(self) -> dict[str, Field]:
        return dict.fromkeys(self.metrics, NUMBER) | self.fields

    @property
    def timed(self) -> bool:
        return True

    def problems(self) -> Iterator[Problem]:
        yield from super().problems()
        if not self.metrics:
            yield Problem((), "nothing would be read; give `counters`, `gauges` or `histograms`")
        for key in ("time", "step"):
            if getattr(self, key):
                yield Problem((key,), f"samples carry their own time; remove `{key}`")
        for metric, selectors in self._declared.items():
            for name in selectors:
                field = self.event_fields[name]
                if metric != self.metrics[name]:
                    yield Problem((f"{metric}s", name), f"{name!r} is also a {self.metrics[name]}; keep one")
                if field.from_ or field.type not in ("number", "bool" if metric == "gauge" else "number"):
                    yield Problem(("fields", name), f"{name!r} is a {metric}: a number, with no `from`")
        for name, selector in self.histograms.items():
            if any(matcher.label == "le" for matcher in selector.matchers):
                yield Problem(("histograms", name), "a histogram needs all its buckets; remove `le`")

    def rewind_cursor(self, cursor: dict[str, Any], now: float) -> dict[str, Any]:
        """The cursor, with every time after `now` moved to just before it."""
        last_seen, latest = increments.unpacked(cursor["last"], cursor["series"]), now - 1e-3
        last_seen["time"] = np.minimum(last_seen["time"], latest)
        since = {key: min(time, latest) for key, time in cursor["since"].items()}
        return cursor | {"since": since, "last": increments.packed(last_seen)}

    def matches(self, counts: dict[str, int]) -> str:
        """A probe's result, from the number of series that each field matched."""
        return ", ".join(
            f"{name}: {count:,} series" if count else f"{name}: nothing matches {self.selectors[name]}"
            for name, count in counts.items()
        )
