"""Extracts the settings that two configurations are compared by at a reload. They hold no secrets."""

from typing import Self

import pydantic

from monitor.config.action_settings import constraints_of_switch, switch_fields
from monitor.config.model import Config
from rules.evaluation.edits.editable_settings import Arming, EditableSettings, Mode
from rules.model.constraint import Constraint


class ConstraintSettings(pydantic.BaseModel):
    source: str
    identity: str
    """A digest of what it measures."""
    terms: EditableSettings
    arming: Arming | None


class SwitchSettings(pydantic.BaseModel):
    mode: Mode
    by: tuple[str, ...]
    enforce: tuple[str, ...]
    constraints: tuple[str, ...]
    """The constraints that name this switch under `kill`."""


class ReloadSettings(pydantic.BaseModel):
    constraints: dict[str, ConstraintSettings]
    switches: dict[str, SwitchSettings]

    @classmethod
    def of(cls, config: Config) -> Self:
        constraints = {
            rule.name: ConstraintSettings(
                source=rule.source,
                identity=rule.identity(config.sources[rule.source]),
                terms=EditableSettings.of(rule, rule.reach(config.sources[rule.source])),
                arming=arming(config, rule),
            )
            for rule in config.constraints
        }
        return cls(constraints=constraints, switches=switch_settings(config))


def switch_settings(config: Config) -> dict[str, SwitchSettings]:
    return {
        name: SwitchSettings(
            mode=switch.mode,
            by=switch_fields(config, name),
            enforce=switch.enforce,
            constraints=tuple(rule.name for rule in constraints_of_switch(config, name)),
        )
        for name, switch in config.switches.items()
    }


def arming(config: Config, rule: Constraint) -> Arming | None:
    if not rule.kill:
        return None
    return Arming(rule.kill, config.switches[rule.kill].mode, switch_fields(config, rule.kill))


def armings(config: Config) -> dict[str, Arming | None]:
    """The switch settings of each constraint, by its name. None for one without `kill`."""
    return {rule.name: arming(config, rule) for rule in config.constraints}
