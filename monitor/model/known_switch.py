"""What is remembered of a switch across edits of the configuration file."""

from dataclasses import dataclass
from typing import TypeAlias

from rules.state.records import RecordFormat, Stored, as_tuple


@dataclass(frozen=True)
class KnownSwitch:
    shapes: tuple[tuple[str, ...], ...] = ()
    """Each `by` that it has had, the latest last."""
    constraints: tuple[str, ...] = ()
    """Those that named it under `kill`, when any last did."""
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
