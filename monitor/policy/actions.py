"""Whether an incident kills and retrains. Pure, so that a replay decides as the daemon does."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from alerting.notice import digest
from alerting.receiver import Retrainer
from monitor.config.acting import stopped_by
from monitor.model.acting_state import ActingState
from monitor.model.effects import GUARDBAND, AuditEntry, Effects, OutboxMessage
from monitor.model.kill import Kill
from monitor.policy.switch_transitions import SwitchTransitions
from monitor.presentation.notices import about_incidents
from rules.core.quantities import show_time
from rules.model.constraint import Constraint
from rules.model.doubts import show_doubts
from rules.model.verdicts import OVERFLOW, Incident

if TYPE_CHECKING:
    from monitor.config import Config


class ActionPolicy:
    def __init__(self, config: "Config", state: ActingState, effects: Effects, now: float) -> None:
        self._config, self._state, self._effects, self._now = config, state, effects, now
        self._transitions = SwitchTransitions(config, state, effects, now)

    def act(self, incidents: dict[str, Incident], new: set[str], worse: set[str]) -> dict[str, Incident]:
        """Takes a source's open incidents, and returns those it acted on, with `actions` saying how.

        A `worse` proof may kill, since it may be clean where the first had doubts. The `new` incidents
        share one retraining request with those that a cooldown has kept waiting.
        """
        proved = new | worse
        done = self._kill_all([one for key, one in incidents.items() if key in proved])
        asking: dict[str, list[Incident]] = {}
        for key, incident in (incidents | done).items():
            if key in new or waiting(incident):
                rule = self._config.constraint(incident.name)
                if rule and rule.retrain and not _overflows(incident):
                    asking.setdefault(rule.retrain, []).append(incident)
        for name, some in asking.items():
            done |= {incident.key: incident for incident in self._retrain(name, some)}
        return done

    def cooldown_ends(self, name: str) -> float:
        receiver = self._config.receivers[name]
        assert isinstance(receiver, Retrainer)
        return self._state.retrained.get(name, -math.inf) + receiver.cooldown

    def _kill_all(self, incidents: Sequence[Incident]) -> dict[str, Incident]:
        backing: dict[str, list[str]] = {}
        done = {incident.key: self._kill(incident, backing) for incident in incidents}
        # After an edit of its constraint or switch, an incident may no longer ask for what it asked before.
        for kill in [kill for kill in self._state.kills.values() if not kill.engaged]:
            left = (done.keys() & kill.incidents) - set(backing.get(kill.key, ()))
            self._leave(kill, left, "an edit has changed what its incidents ask for", kill.key in backing)
        for kill in [kill for kill in self._state.kills.values() if kill.key in backing]:
            keys = backing[kill.key]
            self._transitions.keep(replace(kill, incidents=tuple(dict.fromkeys((*kill.incidents, *keys)))))
            self._effects.links.update((key, kill.key) for key in keys)
        return done

    def closed(self, keys: set[str]) -> None:
        """A request for approval lapses with its last incident. An engaged switch stays."""
        for kill in list(self._state.kills.values()):
            self._leave(kill, keys, "its incidents have closed", kill.engaged)

    def _leave(self, kill: Kill, keys: set[str], why: str, stays: bool) -> None:
        """Take these incidents off a kill. Unless it `stays`, it ends with its last one."""
        if keys.isdisjoint(kill.incidents):
            return
        left = tuple(key for key in kill.incidents if key not in keys)
        if left or stays:
            self._transitions.keep(replace(kill, incidents=left))
        else:
            self._transitions.release(kill, GUARDBAND, why)

    def _kill(self, incident: Incident, backing: dict[str, list[str]]) -> Incident:
        rule = self._config.constraint(incident.name)
        wanted = f"approval_requested:{rule and rule.kill}"
        actions = (
            one for one in incident.actions if one == wanted or not one.startswith("approval_requested:")
        )
        incident = replace(incident, actions=tuple(actions))
        if not rule or not rule.kill or f"kill:{rule.kill}" in incident.actions:
            return incident
        name, mode = rule.kill, self._config.switches[rule.kill].mode
        slice = stopped_by(self._config, name, incident.slice)
        if OVERFLOW in slice.values():
            return noted(incident, f"withheld:{name}")
        reason = f"{incident.name} is violated (incident {incident.key})"
        doubt = reason_to_ask(rule, incident, slice, self._config.sources[rule.source].version)
        kill = self._transitions.stopping(name, slice) or self._transitions.find(name, slice)
        if not (kill and kill.engaged):
            if mode == "dry_run":
                if f"dry_run:{name}" not in incident.actions:
                    self._log(incident, "dry_run", reason, name, slice)
                return noted(incident, f"dry_run:{name}")
            asking = f"{reason}, but {doubt}" if doubt else reason
            if mode == "automatic" and not doubt:
                kill = self._transitions.engage(name, slice, GUARDBAND, reason)
            elif kill is None:
                kill = self._transitions.request(name, slice, asking)
            elif kill.reason.startswith(reason):
                # The request was made for this incident, whose doubts may have changed since.
                kill = self._transitions.keep(replace(kill, reason=asking))
        assert kill is not None
        backing.setdefault(kill.key, []).append(incident.key)
        return noted(incident, f"kill:{name}" if kill.engaged else f"approval_requested:{name}")

    def _retrain(self, name: str, incidents: list[Incident]) -> list[Incident]:
        if self._now < (ends := self.cooldown_ends(name)):
            incidents = [incident for incident in incidents if waiting(incident) != name]
            for incident in incidents:
                self._log(incident, "cooldown", f"{name} cannot be asked to retrain before {show_time(ends)}")
            return [noted(incident, f"cooldown:{name}") for incident in incidents]
        self._state.retrained[name] = self._now
        incidents = [noted(incident, f"retrain:{name}") for incident in incidents]
        key = digest("retrain", name, min(incident.key for incident in incidents))
        notice = about_incidents(self._config, key, 0, "retrain", incidents, self._now, len(incidents))
        self._effects.messages.append(OutboxMessage(name, key, replace(notice, id=key)))
        self._effects.links.update((incident.key, key) for incident in incidents)
        return incidents

    def _log(
        self,
        incident: Incident,
        action: str,
        reason: str,
        switch: str | None = None,
        slice: dict[str, str] | None = None,
    ) -> None:
        self._effects.entries.append(
            AuditEntry(self._now, incident.key, action, GUARDBAND, reason, switch, slice)
        )


def noted(incident: Incident, *actions: str) -> Incident:
    """An action replaces what stood in its place, as `retrain:x` does `cooldown:x`."""
    places = {_place(action): action for action in (*incident.actions, *actions)}
    return replace(incident, actions=tuple(places[one] for one in sorted(places, key=lambda one: one[0])))


def _place(action: str) -> tuple[int, str]:
    """In the order of a constraint's keys: one for each receiver to notify, then retrain, then kill."""
    verb, _, name = action.partition(":")
    if verb in ("retrain", "cooldown"):
        return 1, ""
    return 0 if verb in ("notify", "silenced") else 2, name


def waiting(incident: Incident) -> str | None:
    """The receiver whose cooldown holds back this incident's request."""
    return next((one.partition(":")[2] for one in incident.actions if one.startswith("cooldown:")), None)


def worsened(known: Incident, newer: Incident) -> Incident:
    """The newer proof, with what was done about the earlier ones."""
    return replace(newer, actions=known.actions)


def _overflows(incident: Incident) -> bool:
    return set(incident.slice.values()) == {OVERFLOW}


def reason_to_ask(rule: Constraint, incident: Incident, slice: dict[str, str], version: str | None) -> str:
    """Why a kill of this slice needs approval even on `automatic`. Empty if the proof is clean."""
    if _overflows(incident) or (OVERFLOW in incident.slice.values() and not rule.can_pool()):
        return "the proof is in the overflow, which mixes many slices"
    if "" in slice.values() or (version and incident.slice.get(version) == ""):
        return "its events do not say which version or slice they are of"
    return show_doubts(incident.doubts)
