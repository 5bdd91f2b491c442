"""The switches in memory, from which a gateway is answered, whatever becomes of the store."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from monitor.config.acting import switch_fields
from monitor.config.outline import outline_switches
from monitor.config.spellings import switch_spellings
from monitor.model.errors import NotFound
from monitor.model.kill import Kill
from monitor.model.known_switch import SwitchHistory
from monitor.policy.switch_history import current_name, updated
from rules.core.errors import InputError
from rules.spec.settings import unknown
from rules.spec.spelling import spell_slice

if TYPE_CHECKING:
    from monitor.config import Config


class SwitchCache:
    """Never changes once made. A switch that is engaged is on it even if the file no longer has it.

    A switch that was renamed answers under each of its names, with the kills of all of them.
    """

    def __init__(self, config: "Config", kills: Iterable[Kill], history: SwitchHistory | None = None) -> None:
        self.history = updated(history or {}, outline_switches(config))
        self.kills = sorted(kills, key=lambda kill: (kill.switch, kill.since, kill.key))
        self._modes: dict[str, str] = {name: switch.mode for name, switch in config.switches.items()}
        self.fields = {name: switch_fields(config, name) for name in config.switches}
        # For each switch and set of fields, the values that are stopped. `by` may have been edited since.
        self._stopped: dict[str, dict[tuple[str, ...], set[tuple[str, ...]]]] = {}
        for kill in self.kills:
            self.fields.setdefault(self.name(kill.switch), tuple(kill.slice))
            if kill.engaged:
                shapes = self._stopped.setdefault(self.name(kill.switch), {})
                shapes.setdefault(tuple(kill.slice), set()).add(tuple(kill.slice.values()))
        self._spellings = {name: switch_spellings(config, name) for name in self.fields}

    def name(self, switch: str) -> str:
        """The present name of a switch that may have been renamed."""
        return current_name(self.history, switch)

    def names(self) -> list[str]:
        """Every name that it answers under."""
        return [name for name in {**self.fields, **self.history} if self.name(name) in self.fields]

    def allows(self, switch: str, slice: Mapping[str, object]) -> bool:
        """Keys that the switch does not have are ignored. Naming none of its fields is an `InputError`.

        A gateway may lag behind an edit of `by`. A slice that lacks a field is refused if it may be stopped.
        """
        name = self.name(switch)
        if name not in self.fields:
            raise NotFound(unknown("switch", switch[:100], self.fields))
        by, shapes = self.fields[name], self._stopped.get(name, {})
        known = (by, *shapes, *(self.history[name].shapes if name in self.history else ()))
        if all(known) and not any(field in slice for fields in known for field in fields):
            raise InputError(f"switch {switch!r} stops one {by[0]!r} at a time, so say which")
        spelt = spell_slice(slice, self._spellings[name], strict=False) if shapes else {}
        return not any(_may_be_stopped(spelt, by, fields, stopped) for fields, stopped in shapes.items())

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "mode": self._modes.get(name),
                "by": list(fields),
                "slices": [kill.as_json() for kill in self.kills if self.name(kill.switch) == name],
            }
            for name, fields in self.fields.items()
        ]


def _may_be_stopped(
    asked: Mapping[str, str], by: tuple[str, ...], fields: tuple[str, ...], stopped: set[tuple[str, ...]]
) -> bool:
    """Whether the slice agrees, as far as it is given, with one of the `stopped` values of these `fields`."""
    if all(field in asked for field in fields):
        return tuple(asked[field] for field in fields) in stopped
    # A field that has left `by` may have been renamed to one that has joined it.
    renamed = {asked[field] for field in by if field in asked and field not in fields}

    def agrees(field: str, value: str) -> bool:
        if field in asked:
            return asked[field] == value
        return field in by or not renamed or value in renamed

    return any(all(map(agrees, fields, values)) for values in stopped)
