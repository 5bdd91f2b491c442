"""An in-memory copy of the switches, so that gateways are answered even while the store is down."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from alerting.notice import digest
from guardband.kill_matching import Kills
from monitor.config import Config
from monitor.config.action_settings import switch_fields
from monitor.config.requested_slice_normalisation import switch_spellings
from monitor.model.errors import NotFound
from monitor.model.kill import Kill
from monitor.model.switch_across_edits import SwitchHistory
from monitor.policy.switch_name_history import current_name, history_under
from rules.core.errors import InputError
from rules.spec.settings_base import unknown


class SwitchCache:
    """An immutable view of the switches. A switch that has a kill is included even if it left the file.

    A renamed switch can be looked up by any of its names, and has the kills made under all of them.
    """

    def __init__(self, config: Config, kills: Iterable[Kill], history: SwitchHistory) -> None:
        self.history = history_under(config, history)
        self.kills = sorted(kills, key=lambda kill: (kill.switch, kill.since, kill.key))
        self.fields = {name: switch_fields(config, name) for name in config.switches}
        engaged = defaultdict(list)
        for kill in self.kills:
            self.fields.setdefault(self.name(kill.switch), tuple(kill.slice))
            if kill.engaged:
                engaged[self.name(kill.switch)].append(kill.slice)
        self._by_switch = {
            name: Kills(
                by,
                engaged[name],
                switch_spellings(config, name),
                self.history[name].shapes if name in self.history else (),
            )
            for name, by in self.fields.items()
        }

    def name(self, switch: str) -> str:
        """The present name of a switch that may have been renamed."""
        return current_name(self.history, switch)

    def names(self) -> list[str]:
        """Every name by which a switch can be looked up, including former names."""
        return [name for name in {**self.fields, **self.history} if self.name(name) in self.fields]

    def allows(self, switch: str, slice: Mapping[str, object]) -> bool:
        """Whether this slice may be served. Naming none of the switch's fields is an `InputError`."""
        if (kills := self._by_switch.get(self.name(switch))) is None:
            raise NotFound(unknown("switch", switch[:100], self.fields))
        if kills.names_no_field(slice):
            raise InputError(f"switch {switch!r} stops one {kills.by[0]!r} at a time, so say which")
        return kills.allow(slice)

    @cached_property
    def for_clients(self) -> dict[str, Any]:
        """The data that `allows` uses, under a `revision` that is the same on every replica."""
        switches = {name: self._by_switch[self.name(name)].as_json() for name in self.names()}
        return {"revision": digest(switches), "switches": switches}
