"""What is remembered of a switch across edits of the configuration file."""

from dataclasses import dataclass
from typing import TypeAlias

from rules.state.records import RecordFormat, Stored, as_tuple


@dataclass(frozen=True)
class KnownSwitch:
    """A switch that is, or once was, in the file."""

    shapes: tuple[tuple[str, ...], ...] = ()
    """Each list of `by` fields that it has had, oldest first."""
    constraints: tuple[str, ...] = ()
    """The constraints that name it under `kill`. If none does now, those that did last."""
    in_file: bool = True
    renamed_to: str | None = None


KNOWN_SWITCH = RecordFormat(
    "switch",
    KnownSwitch,
    {
        "by": Stored("shapes", list, lambda shapes: tuple(map(tuple, shapes))),
        "constraints": as_tuple("constraints"),
        "in_file": "in_file",
        "renamed_to": "renamed_to",
    },
)

SwitchHistory: TypeAlias = dict[str, KnownSwitch]
