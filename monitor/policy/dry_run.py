"""What would have been done about history, with no store and nothing sent."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from monitor.config.severity import notified
from monitor.model.acting_state import ActingState
from monitor.model.effects import Effects
from monitor.policy.actions import ActionPolicy, noted, waiting, worsened
from rules.model.verdicts import HealthAlert, Incident, Transition

if TYPE_CHECKING:
    from monitor.config import Config


def rehearse(
    config: "Config", news: Iterable[Transition | HealthAlert], end: float = -math.inf
) -> list[Incident]:
    """Every incident once, as if a daemon had seen each tick until the `end` and no person had acted."""
    rehearsal = _Rehearsal(config)
    transitions = sorted((item for item in news if isinstance(item, Transition)), key=_tick)
    for (now, source), together in itertools.groupby(transitions, _tick):
        rehearsal.wait(now)
        rehearsal.tick(source, now, together)
    rehearsal.wait(end)
    return rehearsal.incidents()


class _Rehearsal:
    def __init__(self, config: "Config") -> None:
        self._config, self._state = config, ActingState()
        self._shown: dict[str, Incident] = {}
        self._newest: dict[str, Incident] = {}
        # By receiver and source, the open incidents whose request a cooldown holds back.
        self._waiting: dict[tuple[str, str], set[str]] = {}

    def incidents(self) -> list[Incident]:
        return [
            replace(one, actions=self._newest[key].actions, doubts=self._newest[key].doubts)
            for key, one in self._shown.items()
        ]

    def wait(self, until: float) -> None:
        """Play the ticks at which nothing happens but the end of a cooldown."""
        ends = ActionPolicy(self._config, self._state, Effects(), until).cooldown_ends
        while self._waiting:
            at, source = min((ends(name), source) for name, source in self._waiting)
            if at >= until:
                return
            self.tick(source, at, ())

    def tick(self, source: str, now: float, transitions: Iterable[Transition]) -> None:
        newest = self._newest
        keys: dict[str, set[str]] = {"opened": set(), "worse": set(), "closed": set()}
        for transition in transitions:
            incident, key = transition.incident, transition.incident.key
            keys[transition.event].add(key)
            if transition.event == "worse":
                newest[key] = worsened(newest[key], incident)
            else:
                self._shown[key] = incident
                newest.setdefault(key, replace(incident, actions=()))
        remedies = ActionPolicy(self._config, self._state, Effects(), now)
        remedies.closed(keys["closed"])
        due = [one for one in self._waiting if one[1] == source and remedies.cooldown_ends(one[0]) <= now]
        concerned = keys["opened"].union(keys["worse"], *map(self._waiting.pop, due))
        lasting = {key: newest[key] for key in sorted(concerned) if self._shown[key].open}
        newest |= remedies.act(lasting, keys["opened"], keys["worse"])
        for key in lasting:
            told = notified(self._config, newest[key].name)
            newest[key] = noted(newest[key], *(f"notify:{name}" for name in told))
            if name := waiting(newest[key]):
                self._waiting.setdefault((name, source), set()).add(key)


def _tick(transition: Transition) -> tuple[float, str]:
    return transition.at or 0.0, transition.incident.source
