"""Tracks the names and `by` fields that switches have had, so that kills and gateways survive an edit."""

from collections.abc import Mapping
from dataclasses import replace

from monitor.config import Config
from monitor.config.action_settings import switch_fields
from monitor.config.reload_settings_snapshot import SwitchSettings, switch_settings
from monitor.model.switch_across_edits import KnownSwitch, SwitchHistory


def updated(history: SwitchHistory, switches: Mapping[str, SwitchSettings]) -> SwitchHistory:
    """The history after loading a file with these switches. Applying the same ones again changes nothing."""
    added = [name for name in switches if name not in history or not history[name].in_file]
    result = {}
    for name, known in history.items():
        if name not in switches:
            successor = known.renamed_to or _successor(known, switches, added)
            result[name] = replace(known, in_file=False, renamed_to=successor)
    for name, switch in switches.items():
        own = history.get(name, KnownSwitch())
        former = [history[old] for old, known in result.items() if known.renamed_to == name]
        shapes = dict.fromkeys(by for known in (*former, own) for by in known.shapes if by != switch.by)
        result[name] = KnownSwitch((*shapes, switch.by), switch.constraints or own.constraints)
    return result


def history_under(config: Config, history: SwitchHistory) -> SwitchHistory:
    """The history, updated with the switches of this file."""
    return updated(history, switch_settings(config))


def current_name(history: SwitchHistory, name: str) -> str:
    """The name that a switch has now. One that was removed keeps its last."""
    for _ in history:
        if name not in history or (successor := history[name].renamed_to) is None:
            break
        name = successor
    return name


def name_in_file(config: Config, history: SwitchHistory, name: str) -> str:
    """As `current_name`, for a history that may not have been updated with this file yet."""
    return name if name in config.switches else current_name(history_under(config, history), name)


def by_has_changed(config: Config, history: SwitchHistory, switch: str, slice: Mapping[str, str]) -> bool:
    """Whether the switch's `by` fields differ from those of a kill's slice, because of a later edit.

    Enforcers that are set up for the new fields might stop too much traffic if they were sent that kill.
    """
    switch = name_in_file(config, history, switch)
    return switch in config.switches and slice.keys() != set(switch_fields(config, switch))


def _successor(gone: KnownSwitch, switches: Mapping[str, SwitchSettings], added: list[str]) -> str | None:
    """The switch that a removed switch is taken to have been renamed to, or None.

    It is one that took over any of its constraints, or else one with the same `by` that the same edit added.
    """
    candidates = [
        name for name, switch in switches.items() if set(switch.constraints) & set(gone.constraints)
    ]
    if not candidates and gone.in_file:
        candidates = [name for name in added if switches[name].by == gone.shapes[-1]]
    return min(candidates, key=lambda name: name not in added, default=None)
