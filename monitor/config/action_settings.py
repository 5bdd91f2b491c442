"""The settings that say what is done about a violation, and which slices a switch stops."""

from typing import TYPE_CHECKING, Literal

import pydantic

from alerting.receiver import Url
from rules.core.quantities import MINUTE, Duration
from rules.model.constraint import Constraint
from rules.spec.settings_base import Name, Names, Settings

if TYPE_CHECKING:
    from monitor.config.model import Config


class Switch(Settings):
    """A kill switch. It stays engaged until a person releases it."""

    mode: Literal["dry_run", "approval", "automatic"]
    """What a proved violation does: it is only recorded, asks a person to approve, or engages the switch."""
    by: Names | None = None
    """The fields whose values are stopped one by one. Default: the source's version."""
    enforce: Names = ()
    """Receivers that are called when it is engaged and released."""
    keep_serving: int = pydantic.Field(0, ge=0)
    """A kill that would leave fewer live versions than this asks a person first."""


class Heartbeat(Settings):
    """Calls to a dead man's switch, which stop when any source is no longer evaluated."""

    url: Url
    every: Duration = MINUTE


class Acting(Settings):
    switches: dict[Name, Switch] = pydantic.Field({})
    heartbeat: Heartbeat | None = None


def constraints_of_switch(config: "Config", switch: str) -> list[Constraint]:
    """The constraints that name this switch under `kill`."""
    return [rule for rule in config.constraints if rule.kill == switch and rule.source in config.sources]


def switch_fields(config: "Config", name: str) -> tuple[str, ...]:
    """The fields of a switch's slice."""
    if (by := config.switches[name].by) is not None:
        return by
    own_sources = [config.sources[rule.source] for rule in constraints_of_switch(config, name)]
    sources = own_sources or config.sources.values()
    return tuple(dict.fromkeys(source.version for source in sources if source.version))


def stopped_by(config: "Config", name: str, slice: dict[str, str]) -> dict[str, str]:
    """The slice that a switch stops for an incident in this slice."""
    return {field: slice.get(field, "") for field in switch_fields(config, name)}


def serving_fields(config: "Config", source: str) -> tuple[str, ...]:
    """The event fields that a source must track so that `keep_serving` can tell which versions are live."""
    switches = [
        name
        for name, switch in config.switches.items()
        if switch.keep_serving and any(rule.source == source for rule in constraints_of_switch(config, name))
    ]
    fields = {field for name in switches for field in switch_fields(config, name)}
    return tuple(sorted(fields & config.sources[source].event_fields.keys()))
