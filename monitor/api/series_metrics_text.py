"""Writes the figures of each series in Prometheus's text format.

prometheus-client would check and escape a series' labels again for each of its eight samples, which takes
most of a large scrape. So these lines are joined here, and the library writes all others.
"""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping

from prometheus_client.utils import floatToGoString

from rules.model.status_details import online_multiplier_of
from rules.model.statuses_and_incidents import Status, show_slice
from rules.spec.rule_labels import RESERVED_IN_METRICS

MAX_LABEL = 200
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})

RenderedSamples = Iterable[tuple[str, float | None]]


def series_text(statuses: list[Status], rule_labels: Mapping[str, dict[str, str]]) -> str:
    """Render the gauges of these series. `rule_labels` maps each constraint's name to its `labels`."""
    series = [(_labels(status, rule_labels[status.name]), status) for status in statuses]

    def each(value: Callable[[Status], float | None]) -> RenderedSamples:
        return ((labels, value(status)) for labels, status in series)

    verdicts = ((f'{labels},verdict="{status.verdict}"', 1) for labels, status in series)
    limits = (
        (f'{labels},side="{side}"', limit)
        for labels, status in series
        for side, limit in zip(("at_least", "at_most"), status.limit, strict=True)
    )
    families = (
        _gauge("verdict", "1 for a series' verdict.", verdicts),
        _gauge("estimate", "The estimate over the window.", each(lambda one: one.estimate)),
        _gauge("lower_bound", "The lower confidence bound.", each(lambda one: one.lower)),
        _gauge("upper_bound", "The upper confidence bound.", each(lambda one: one.upper)),
        _gauge("window_events", "The events behind the estimate.", each(lambda one: one.n)),
        _gauge("limit", "The declared limit.", limits),
        _gauge("penalty", "A soft constraint's penalty.", each(lambda one: one.details.get("penalty"))),
        _gauge(
            "multiplier",
            "The online Lagrange multiplier.",
            each(lambda one: online_multiplier_of(one.details)),
        ),
    )
    return "".join(families)


def _gauge(name: str, about: str, samples: RenderedSamples) -> str:
    name = f"guardband_{name}"
    lines = (f"{name}{{{labels}}} {floatToGoString(n)}\n" for labels, n in samples if n is not None)  # type: ignore[no-untyped-call]
    return f"# HELP {name} {about}\n# TYPE {name} gauge\n{''.join(lines)}"


def _labels(status: Status, of_rule: dict[str, str]) -> str:
    """Render a series' labels: its constraint's name and `labels`, and one for each field of its slice.

    The label `slice` also holds the whole slice as text, for use in the legends of charts.
    """
    labels = of_rule | {"constraint": status.name, "slice": _truncated(show_slice(status.slice))}
    for field, value in status.slice.items():
        name = re.sub(r"[^a-z0-9_]", "_", field.lower())
        while name in RESERVED_IN_METRICS or name in labels or not name[0].isalpha():
            name = f"slice_{name}"
        labels[name] = _truncated(value)
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in sorted(labels.items()))


def _truncated(value: str) -> str:
    """A long value ends in its hash, so that different values stay different."""
    if len(value) <= MAX_LABEL:
        return value
    return f"{value[: MAX_LABEL - 17]}~{hashlib.sha256(value.encode()).hexdigest()[:16]}"
