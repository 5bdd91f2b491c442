"""The switches in memory, from which a gateway is answered, whatever becomes of the store."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from monitor.acting.state import Latch
from monitor.config.acting import switch_fields
from monitor.config.spellings import switch_spellings
from rules.errors import InputError
from rules.settings import unknown
from rules.spelling import spell_slice

if TYPE_CHECKING:
    from monitor.config import Config


class NotFound(InputError):
    """A name that nothing has."""


class Board:
    """Never changes once made. A switch that is engaged is on it even if the file no longer has it."""

    def __init__(self, config: "Config", latches: Iterable[Latch]) -> None:
        self.latches = sorted(latches, key=lambda latch: (latch.switch, latch.since, latch.key))
        self._modes: dict[str, str] = {name: switch.mode for name, switch in config.switches.items()}
        self.fields = {name: switch_fields(config, name) for name in config.switches}
        # For each switch and set of fields, the values that are stopped. `by` may have been edited since.
        self._stopped: dict[str, dict[tuple[str, ...], set[tuple[str, ...]]]] = {}
        for latch in self.latches:
            self.fields.setdefault(latch.switch, tuple(latch.slice))
            if latch.engaged:
                shapes = self._stopped.setdefault(latch.switch, {})
                shapes.setdefault(tuple(latch.slice), set()).add(tuple(latch.slice.values()))
        self._spellings = {name: switch_spellings(config, name) for name in self.fields}

    def allows(self, switch: str, slice: Mapping[str, object]) -> bool:
        """Keys that the switch does not have are ignored; one that is missing is an `InputError`."""
        if switch not in self.fields:
            raise NotFound(unknown("switch", switch[:100], self.fields))
        shapes = self._stopped.get(switch, {})
        spelt = spell_slice(slice, self._spellings[switch], strict=False) if shapes else {}
        for fields, stopped in shapes.items():
            if all(f in slice for f in fields) and tuple(spelt[f] for f in fields) in stopped:
                return False
        if missing := [f for fields in (self.fields[switch], *shapes) for f in fields if f not in slice]:
            raise InputError(f"switch {switch!r} stops one {missing[0]!r} at a time, so say which")
        return True

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "mode": self._modes.get(name),
                "by": list(fields),
                "slices": [latch.as_json() for latch in self.latches if latch.switch == name],
            }
            for name, fields in self.fields.items()
        ]
