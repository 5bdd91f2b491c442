"""Why a row or a series was not judged."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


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


COUNTED = RowCause(RowOutcome.COUNTED)
LEFT_OUT = RowCause(RowOutcome.LEFT_OUT)
TOO_OLD = RowCause(RowOutcome.OUTSIDE_WINDOW)
"""The cause for a row whose time is valid but older than the window.

A row whose time was never set has the same outcome, with the time column as its `field`.
"""


class Obstacle(NamedTuple):
    """Why a kind cannot judge a series, whatever the quality of its own rows."""

    cause: RowCause
    advice: str
    """What is wrong and how to fix it, as in `rules.wording.blind_spots.advice_on`."""
    share: float = 1.0
    group: str = ""
    """The one group whose values are unusable, if that is the obstacle. `share` is then of its rows."""


@dataclass(frozen=True)
class BlindSpot:
    """A material part of one slice's traffic that its constraint cannot judge."""

    cause: RowCause
    share: float
    rows: float
    """The number of affected rows."""
    advice: str
    slice: dict[str, str] = field(default_factory=dict)
    certain: bool = True
    """False where more traffic may yet explain it, so that a notice should wait a while."""
    group: str = ""
