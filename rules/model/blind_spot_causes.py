"""Why a row was not judged, and what to tell people about it."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from rules.core.quantities import show_number
from rules.model.details import BlindSpotDetails


class RowOutcome(StrEnum):
    """What became of a row. The values are stored, and shown in the status, notices and metrics."""

    COUNTED = "counted"
    LEFT_OUT = "left_out"
    REJECTED = "rejected"
    OUTSIDE_WINDOW = "outside_window"
    UNREADABLE = "unreadable"
    OUT_OF_RANGE = "out_of_range"
    UNSCORED = "unscored"
    NO_VERSION = "no_version"
    NO_BASELINE = "no_baseline"


class RowCause(NamedTuple):
    outcome: RowOutcome
    field: str = ""
    """The field that is at fault, if one is."""

    def __str__(self) -> str:
        return f"{self.outcome}:{self.field}"

    @classmethod
    def parse(cls, text: str) -> "RowCause":
        outcome, _, name = text.partition(":")
        return cls(RowOutcome(outcome), name)

    def advice(self) -> str:
        """What is wrong with such rows, and how to fix it."""
        plain, with_field = _ADVICE[self.outcome]
        return with_field.format(self.field) if self.field else plain


COUNTED = RowCause(RowOutcome.COUNTED)
LEFT_OUT = RowCause(RowOutcome.LEFT_OUT)
TOO_OLD = RowCause(RowOutcome.OUTSIDE_WINDOW)
"""A real time that is older than the window. Where the time was never set, the cause names its column."""

_ADVICE = {
    RowOutcome.REJECTED: (
        "they were rejected for a bad id or time, or are no records. Fix the sender's ids and clock, or the "
        "source's `time_format` and `timezone`",
        "",
    ),
    RowOutcome.OUTSIDE_WINDOW: (
        "their time lies outside the window. Fix the sender's clock or the source's `time_format`, or raise "
        "`window`",
        "their `{}` is at or near 0 (the year 1970), outside the window. Have the sender set the time, or "
        "fix the source's `time_format`",
    ),
    RowOutcome.UNREADABLE: (
        "its expression gives no usable value for them, as in a division by zero. Fix the expression, or "
        "leave them out with `where`",
        "their `{}` is unreadable. Fix the sender, or the field's `type`",
    ),
    RowOutcome.OUT_OF_RANGE: (
        "a value lies outside its field's `range`. Fix the sender, or the `range`",
        "their `{}` lies outside its `range`. Fix the sender, or the `range`",
    ),
    RowOutcome.UNSCORED: (
        "they get no labels, while other slices do. Have them labelled, or leave them out with `where`",
        "their `{}` is missing. Fix whatever should supply it, or the field's `from`; if only a sample is "
        "scored on purpose, declare that with `where`",
    ),
    RowOutcome.NO_VERSION: (
        "",
        "they have no version (`{}` is missing), so they count at their worst for every version. Send the "
        "version with every event, failed calls included",
    ),
}


class Obstacle(NamedTuple):
    """Why a kind cannot judge a series, whatever the quality of its own rows."""

    cause: RowCause
    advice: str
    """What is wrong and how to fix it, as in `RowCause.advice`."""
    share: float = 1.0
    group: str = ""
    """The one group whose values are unusable, if that is the obstacle. `share` is then of its rows."""


@dataclass(frozen=True)
class BlindSpot:
    """A material part of one slice's traffic that its constraint cannot judge."""

    cause: RowCause
    share: float
    rows: float
    """How many rows show it."""
    advice: str
    slice: dict[str, str] = field(default_factory=dict)
    certain: bool = True
    """False where more traffic may yet explain it, so that a notice should wait a while."""
    group: str = ""

    def sentence(self, subject: str = "It", place: str = "") -> str:
        place += f" in group {self.group}" if self.group else ""
        return f"{subject} cannot judge {show_number(self.share, True)} of its rows{place}: {self.advice}."

    def as_json(self) -> BlindSpotDetails:
        cause, name = self.cause
        return {"cause": cause.value, "field": name or None, "share": self.share, "message": self.sentence()}
