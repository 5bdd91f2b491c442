"""Reads the time range of a page's charts from its address."""

import time
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends

from monitor.api.query_parameters import From, To, period
from rules.core.errors import InputError
from rules.core.quantities import LONGEST, parse_duration, show_time


@dataclass(frozen=True)
class ChartRange:
    since: float
    until: float
    asked: dict[str, str] = field(default_factory=dict)
    """The query parameters (`last`, `from`, `to`) that selected this range."""

    @property
    def exact(self) -> bool:
        """Whether a chart starts at `since`, even if its first event comes much later."""
        return "from" in self.asked


def _asked_range(last: str = "", start: From = None, end: To = None) -> ChartRange | None:
    """The range that the query asks for. None if it asks for none, and the page then uses its default."""
    if not (last or start or end):
        return None
    now = time.time()
    try:
        since, until = period(now, None if last in ("", "all") else parse_duration(last), start, end)
    except ValueError as error:
        raise InputError(str(error)) from None
    until = min(until, now + LONGEST) if end else now
    if since >= until:
        raise InputError("this stretch of time ends before it begins")
    asked = {"last": last, "from": start and show_time(since), "to": end and show_time(until)}
    return ChartRange(since, until, {name: value for name, value in asked.items() if value})


AskedTimeRange = Annotated[ChartRange | None, Depends(_asked_range)]
