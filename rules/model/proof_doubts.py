"""The reasons why a proof is not clean. A proof with any of them pages, and its kill waits for approval."""

from collections.abc import Iterable
from enum import Enum
from typing import TypeAlias


class Doubt(Enum):
    """The value is the name that the store and the JSON outputs use."""

    OUT_OF_RANGE = "out_of_range"
    MISSING_VALUES = "missing_values"
    MISSING_TEXT = "missing_text"
    MISSING_UNITS = "missing_units"
    FEW_UNITS = "few_units"
    COLD_START = "cold_start"
    LATE_EVENTS = "late_events"
    EDIT = "edit"
    ARMED = "armed"

    @property
    def message(self) -> str:
        """A clause for people, which can follow "but"."""
        return _MESSAGES[self]


_MESSAGES = {
    Doubt.OUT_OF_RANGE: "the proof rests on values that are out of range, so the logging may be at fault",
    Doubt.MISSING_VALUES: "some values are missing, and the proof fails if they are counted at their best",
    Doubt.MISSING_TEXT: "the proof rests on missing values of a text field, which count as violations",
    Doubt.MISSING_UNITS: "the proof rests on events with no `unit`, which may all come from one",
    Doubt.FEW_UNITS: "the excess lies in repeated events of some units, and is not proved without them",
    Doubt.COLD_START: "fewer than seven healthy days have been seen, so this may be an ordinary burst",
    Doubt.LATE_EVENTS: "the proof rests on old events that arrived after newer ones, so it may be over",
    Doubt.EDIT: "the proof rests on how things stood before the configuration was edited",
    Doubt.ARMED: "the proof is older than an edit of the switch, and newer events have not repeated it yet",
}

Doubts: TypeAlias = frozenset[Doubt]
CLEAN: Doubts = frozenset()


def doubt_if(doubt: Doubt, applies: object) -> Doubts:
    return frozenset({doubt}) if applies else CLEAN


def in_order(doubts: Iterable[Doubt]) -> list[Doubt]:
    return sorted(doubts, key=list(Doubt).index)


def show_doubts(doubts: Iterable[Doubt]) -> str:
    """Empty for a clean proof."""
    return "; ".join(doubt.message for doubt in in_order(doubts))
