"""A source's `reference`: the frozen sample that constraints can be compared with."""

from collections.abc import Iterator
from datetime import datetime
from pathlib import PurePath
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pydantic
from pydantic import BeforeValidator

from rules.spec.settings_base import Problem, Settings


def _moment(written: Any) -> str:
    try:
        datetime.fromisoformat(text := str(written))
    except ValueError:
        raise ValueError(
            f"{text[:60]!r} is not a time; write one such as 2026-01-01 or 2026-01-01T12:00:00Z"
        ) from None
    return text


Moment = Annotated[str, BeforeValidator(_moment)]


class Reference(Settings):
    """A file, or a period of the source's own events. It is stored once, and outlives both."""

    file: str | None = pydantic.Field(None, min_length=1)
    """Rows with the source's fields, and any truth beside them. They need no id and no time."""
    labels: str | None = pydantic.Field(None, min_length=1)
    """A second file, if the truth is not in the first. It is joined by the source's `id`."""
    from_: Moment | None = pydantic.Field(None, alias="from")
    """The start of the period, in the source's `timezone` unless it has an offset."""
    to: Moment | None = None
    """The end of the period, which is not part of it. Only later events are judged."""

    def period(self, timezone: str) -> tuple[float, float] | None:
        """`from` and `to` in seconds since the epoch."""
        if self.from_ is None or self.to is None:
            return None
        start, end = (datetime.fromisoformat(text) for text in (self.from_, self.to))
        start, end = (moment.replace(tzinfo=moment.tzinfo or ZoneInfo(timezone)) for moment in (start, end))
        return start.timestamp(), end.timestamp()

    def problems(self, timezone: str) -> Iterator[Problem]:
        period, keys = self.period(timezone), ("file", "from", "to")
        if (self.from_ or self.to) if self.file else not period:
            yield Problem((), "give either `file`, or `from` and `to`", depends_on=keys)
        elif period and period[0] >= period[1]:
            yield Problem(("to",), "`to` must be later than `from`")
        elif period and self.labels:
            yield Problem(("labels",), "`labels` goes with `file`; a period has the source's own labels")

    def __str__(self) -> str:
        return PurePath(self.file).name if self.file else f"{self.from_} to {self.to}"
