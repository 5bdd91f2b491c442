"""The figures of each series, in Prometheus's text format.

prometheus-client would check and escape a series' labels again for each of its eight samples, which takes
most of a large scrape. So these lines are joined here, and the library writes all others.
"""

import hashlib
import re
from collections.abc import Iterable

from prometheus_client.utils import floatToGoString

from rules.model.details import online_multiplier_of
from rules.model.verdicts import Status, show_slice

MAX_LABEL = 200
_TAKEN = {"constraint", "slice", "verdict", "side", "job", "instance", "le", "quantile"}
_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


def series_text(statuses: list[Status]) -> str:
    listed = [(_labels(status), status) for status in statuses]
    sides = ("at_least", "at_most")
    limits = (
        (f'{k},side="{side}"', end) for k, s in listed for side, end in zip(sides, s.limit, strict=True)
    )
    multipliers = ((k, online_multiplier_of(s.details)) for k, s in listed)
    families = (
        _gauge("verdict", "1 for a series' verdict.", ((f'{k},verdict="{s.verdict}"', 1) for k, s in listed)),
        _gauge("estimate", "The estimate over the window.", ((k, s.estimate) for k, s in listed)),
        _gauge("lower_bound", "The lower confidence bound.", ((k, s.lower) for k, s in listed)),
        _gauge("upper_bound", "The upper confidence bound.", ((k, s.upper) for k, s in listed)),
        _gauge("window_events", "The events behind the estimate.", ((k, s.n) for k, s in listed)),
        _gauge("limit", "The declared limit.", limits),
        _gauge("penalty", "A soft constraint's penalty.", ((k, s.details.get("penalty")) for k, s in listed)),
        _gauge("multiplier", "The online Lagrange multiplier.", multipliers),
    )
    return "".join(families)


def _gauge(name: str, about: str, samples: Iterable[tuple[str, float | None]]) -> str:
    name = f"guardband_{name}"
    lines = (f"{name}{{{labels}}} {floatToGoString(n)}\n" for labels, n in samples if n is not None)  # type: ignore[no-untyped-call]
    return f"# HELP {name} {about}\n# TYPE {name} gauge\n{''.join(lines)}"


def _labels(status: Status) -> str:
    """A label for each field of the slice, and the whole slice as one, for legends."""
    labels = {"constraint": status.name, "slice": _short(show_slice(status.slice))}
    for field, value in status.slice.items():
        name = re.sub(r"[^a-z0-9_]", "_", field.lower())
        while name in _TAKEN or name in labels or not name[0].isalpha():
            name = f"slice_{name}"
        labels[name] = _short(value)
    return ",".join(f'{name}="{value.translate(_ESCAPES)}"' for name, value in sorted(labels.items()))


def _short(value: str) -> str:
    if len(value) <= MAX_LABEL:
        return value
    return f"{value[: MAX_LABEL - 17]}~{hashlib.sha256(value.encode()).hexdigest()[:16]}"
