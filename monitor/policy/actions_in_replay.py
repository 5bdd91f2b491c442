"""Runs the action policy over a replay's incidents, with no store and nothing sent."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from monitor.config import Config
from monitor.model.acting_state import ActingState
from monitor.model.decision_effects import Effects
from monitor.policy.kill_and_retrain import ActionPolicy
from monitor.policy.whom_to_notify_and_when import Notifications
from rules.model.actions_taken import Verb
from rules.model.statuses_and_incidents import HealthAlert, Incident, LiveSlices, Transition


def dry_run(
    config: Config, events: Iterable[Transition | HealthAlert], end: float = -math.inf
) -> list[Incident]:
    """Every incident once, with the actions a daemon would have taken by `end` if no person had acted."""
    run = _DryRun(config)
    transitions = sorted((event for event in events if isinstance(event, Transition)), key=_time_and_source)
    for (now, source), together in itertools.groupby(transitions, _time_and_source):
        run.end_cooldowns(before=now)
        run.tick(source, now, list(together))
    run.end_cooldowns(before=end)
    # An incident is shown with its first proof, or as it closed, and with its latest actions and doubts.
    shown = {one.incident.key: one.incident for one in transitions if one.event != "worse"}
    latest = run.state.incidents
    return [
        replace(one, actions=latest[key].actions, doubts=latest[key].doubts, findings=latest[key].findings)
        for key, one in shown.items()
    ]


class _DryRun:
    """Simulates the daemon's ticks. Unlike the daemon, it visits only incidents whose actions can change."""

    def __init__(self, config: Config) -> None:
        self._config, self.state = config, ActingState()
        # By receiver and source, the keys of the incidents whose retraining waits for a cooldown.
        self._waiting: dict[tuple[str, str], set[str]] = {}

    def end_cooldowns(self, before: float) -> None:
        """Run the ticks at which nothing happens except that a cooldown ends."""
        cooldown_ends = self._policy(before).cooldown_ends
        while self._waiting:
            at, source = min((cooldown_ends(receiver), source) for receiver, source in self._waiting)
            if at >= before:
                return
            self.tick(source, at, ())

    def tick(self, source: str, now: float, transitions: Sequence[Transition]) -> None:
        live = next((one.live for one in transitions if one.live), ())
        policy, incidents = self._policy(now, live), self.state.incidents
        changes = policy.record(transitions)
        affected = {*changes.opened, *changes.worse}
        for receiver, waiting_source in list(self._waiting):
            if waiting_source == source and policy.cooldown_ends(receiver) <= now:
                affected |= self._waiting.pop((receiver, source))
        keys = sorted(key for key in affected if incidents[key].open)
        policy.act(keys, set(changes.opened), set(changes.worse))
        notifications = Notifications(self._config, self.state, policy.effects, now)
        for key in keys:
            notifications.mark_notified(incidents[key])
            for receiver in incidents[key].targets(Verb.COOLDOWN):
                self._waiting.setdefault((receiver, source), set()).add(key)

    def _policy(self, now: float, live: LiveSlices = ()) -> ActionPolicy:
        return ActionPolicy(self._config, self.state, Effects(), now, live)


def _time_and_source(transition: Transition) -> tuple[float, str]:
    return transition.at or 0.0, transition.incident.source
