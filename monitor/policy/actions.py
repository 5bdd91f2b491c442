"""The action policy: whether an incident kills and retrains. The daemon and the dry run both use it."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from alerting.notice import digest
from alerting.receiver import Retrainer
from monitor.config import Config
from monitor.config.action_settings import stopped_by
from monitor.config.cause_search_eligibility import searchable
from monitor.config.severity import notified
from monitor.model.acting_state import ActingState
from monitor.model.effects import GUARDBAND, AuditEntry, Effects, OutboxMessage
from monitor.model.kill import Kill
from monitor.model.slices import within
from monitor.policy.min_serving_versions import too_few_left
from monitor.policy.switch_transitions import SwitchTransitions
from monitor.presentation.notice_labels import with_ownership
from monitor.presentation.notices import about_incidents, worst_first
from rules.core.quantities import show_time
from rules.model.actions import Action, Verb
from rules.model.constraint import Constraint
from rules.model.proof_doubts import show_doubts
from rules.model.verdicts import OVERFLOW, DatedProof, Incident, LiveSlices, Transition

WAIT_FOR_CAUSES = 30.0
"""The most seconds for which a retraining request waits for the first search of its incident."""
MAX_FINDINGS = 30


class ChangedIncidents(NamedTuple):
    """Incidents' keys, in the order of their transitions. One that closed is in neither other list."""

    opened: list[str]
    worse: list[str]
    closed: list[str]


class ActionPolicy:
    """Does no I/O: it changes the `state` and adds to the `effects`."""

    def __init__(
        self, config: Config, state: ActingState, effects: Effects, now: float, live: LiveSlices = ()
    ) -> None:
        self._live = live
        self._config, self._state, self._effects, self._now = config, state, effects, now
        self._switches = SwitchTransitions(config, state, effects, now)

    def record(self, transitions: Sequence[Transition]) -> ChangedIncidents:
        """Update the incidents with an evaluator's new evidence, and keep their actions and causes."""
        incidents = self._state.incidents
        for transition in transitions:
            known = incidents.get(transition.incident.key, transition.incident)
            new = self._with_findings(known, transition)
            explanation = known.explanation if known.measure == new.measure else None
            incidents[new.key] = replace(
                new, actions=self._lasting_actions(known, transition.incident), explanation=explanation
            )

        def keys(event: str) -> list[str]:
            return list(dict.fromkeys(one.incident.key for one in transitions if one.event == event))

        closed = keys("closed")
        # A request for approval is withdrawn when its last incident closes. An engaged switch stays engaged.
        for kill in list(self._state.kills.values()):
            self._detach(kill, set(closed), "its incidents have closed", keep_if_empty=kill.engaged)
        return ChangedIncidents(
            opened=[key for key in keys("opened") if incidents[key].open],
            worse=[key for key in keys("worse") if incidents[key].open],
            closed=closed,
        )

    def act(self, keys: Collection[str], new: set[str], worse: set[str]) -> None:
        """Kill and retrain for the open incidents of one source that have these `keys`.

        A `worse` proof may kill, since it may be clean where the first had doubts. The `new` incidents
        share one retraining request with those that a cooldown has kept waiting.
        """
        self._kill_all([key for key in keys if key in new or key in worse])
        by_receiver: dict[str, list[Incident]] = {}
        for key in keys:
            incident = self._state.incidents[key]
            if key in new or incident.targets(Verb.COOLDOWN):
                rule = self._config.constraint(incident.name)
                if rule and rule.retrain and not _is_whole_overflow(incident):
                    by_receiver.setdefault(rule.retrain, []).append(incident)
        for receiver, incidents in by_receiver.items():
            if self._now < self.cooldown_ends(receiver):
                self._postpone_retraining(receiver, incidents)
            else:
                self._retrain(receiver, incidents)

    def mark_notified(self, incident: Incident, silenced: bool = False) -> None:
        """Record the receivers that the incident is sent to, or that a silence keeps it from."""
        verb, already = Verb.SILENCED if silenced else Verb.NOTIFY, incident.targets(Verb.NOTIFY)
        if receivers := [name for name in notified(self._config, incident.name) if name not in already]:
            self._mark(incident, *(Action(verb, name) for name in receivers))

    def cooldown_ends(self, receiver: str) -> float:
        retrainer = self._config.receivers[receiver]
        assert isinstance(retrainer, Retrainer)
        return self._state.retrained.get(receiver, -math.inf) + retrainer.cooldown

    def _with_findings(self, known: Incident, transition: Transition) -> Incident:
        """The transition's incident, with its proof added to the known ones if it is new."""
        new, rule = transition.incident, self._config.constraint(transition.incident.name)
        findings = known.history if known.measure == new.measure else new.history
        is_new = all((one.estimate, one.proof) != (new.estimate, new.proof) for one in findings)
        if transition.event != "worse" or not is_new or not rule:
            return replace(new, findings=findings)
        latest = DatedProof(transition.at, rule.limit, new.estimate, new.proof)
        return replace(
            new, limit=rule.limit, findings=(findings[0], *findings[1:][2 - MAX_FINDINGS :], latest)
        )

    def _lasting_actions(self, known: Incident, new: Incident) -> tuple[Action, ...]:
        """If a rebuild has widened an incident, its kill may not cover it, and is considered again."""
        if known is new or not known.open:
            return ()
        rule = None if within(new.slice, known.slice) else self._config.constraint(new.name)
        outdated = Action(Verb.KILL, rule.kill) if rule and rule.kill else None
        return tuple(action for action in known.actions if action != outdated)

    def _kill_all(self, keys: Sequence[str]) -> None:
        """Consider a kill for each of these incidents, and attach each to the kill that it asks for."""
        asking: dict[str, list[str]] = {}
        # Under `keep_serving` one kill can hold back the next, so the order must not depend on the caller.
        for incident in worst_first(sorted((self._state.incidents[key] for key in keys), key=_series)):
            if kill := self._kill(self._without_stale_request(incident)):
                asking.setdefault(kill.key, []).append(incident.key)
        # After an edit of its constraint or switch, an incident may no longer ask for what it asked before.
        for kill in [kill for kill in self._state.kills.values() if not kill.engaged]:
            no_longer_asking = set(kill.incidents).intersection(keys) - set(asking.get(kill.key, ()))
            why = "an edit has changed what its incidents ask for"
            self._detach(kill, no_longer_asking, why, keep_if_empty=kill.key in asking)
        for kill in [kill for kill in self._state.kills.values() if kill.key in asking]:
            asked_by = asking[kill.key]
            self._switches.save(replace(kill, incidents=tuple(dict.fromkeys((*kill.incidents, *asked_by)))))
            self._effects.links.update((key, kill.key) for key in asked_by)

    def _detach(self, kill: Kill, keys: set[str], why: str, keep_if_empty: bool) -> None:
        """Take these incidents off a kill. If none is left, the kill ends, unless `keep_if_empty`."""
        if keys.isdisjoint(kill.incidents):
            return
        remaining = tuple(key for key in kill.incidents if key not in keys)
        if remaining or keep_if_empty:
            self._switches.save(replace(kill, incidents=remaining))
        else:
            self._switches.release(kill, GUARDBAND, why)

    def _without_stale_request(self, incident: Incident) -> Incident:
        """Drop a request for approval on a switch that the constraint no longer names."""
        rule = self._config.constraint(incident.name)
        actions = tuple(
            action
            for action in incident.actions
            if action.verb is not Verb.APPROVAL_REQUESTED or (rule and action.target == rule.kill)
        )
        incident = self._state.incidents[incident.key] = replace(incident, actions=actions)
        return incident

    def _kill(self, incident: Incident) -> Kill | None:
        """Do what the switch's mode allows. Returns the kill that the incident now asks for, if any."""
        rule = self._config.constraint(incident.name)
        if not rule or not rule.kill or rule.kill in incident.targets(Verb.KILL):
            return None
        switch, mode = rule.kill, self._config.switches[rule.kill].mode
        slice = stopped_by(self._config, switch, incident.slice)
        if OVERFLOW in slice.values():
            self._mark(incident, Action(Verb.WITHHELD, switch))
            return None
        reason = f"{incident.name} is violated (incident {incident.key})"
        kill = self._switches.covering(switch, slice) or self._switches.find(switch, slice)
        if not (kill and kill.engaged):
            if mode == "dry_run":
                if switch not in incident.targets(Verb.DRY_RUN):
                    entry = AuditEntry(self._now, incident.key, "dry_run", GUARDBAND, reason, switch, slice)
                    self._effects.entries.append(entry)
                self._mark(incident, Action(Verb.DRY_RUN, switch))
                return None
            doubt = reason_to_ask(rule, incident, slice, self._config.sources[rule.source].version)
            too_few = too_few_left(self._config, self._state, rule, slice, self._live)
            doubt = "; ".join(filter(None, (doubt, too_few)))
            request = f"{reason}, but {doubt}" if doubt else reason
            if mode == "automatic" and not doubt:
                kill = self._switches.engage(switch, slice, GUARDBAND, reason)
            elif kill is None:
                kill = self._switches.request(switch, slice, request)
            elif kill.reason.startswith(reason):
                # The request was made for this incident, whose doubts may have changed since.
                kill = self._switches.save(replace(kill, reason=request))
        self._mark(incident, Action(Verb.KILL if kill.engaged else Verb.APPROVAL_REQUESTED, switch))
        return kill

    def _postpone_retraining(self, receiver: str, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            if receiver not in incident.targets(Verb.COOLDOWN):
                ends = show_time(self.cooldown_ends(receiver))
                reason = f"{receiver} cannot be asked to retrain before {ends}"
                self._effects.entries.append(
                    AuditEntry(self._now, incident.key, "cooldown", GUARDBAND, reason)
                )
                self._mark(incident, Action(Verb.COOLDOWN, receiver))

    def _retrain(self, receiver: str, incidents: Sequence[Incident]) -> None:
        self._state.retrained[receiver] = self._now
        incidents = [self._mark(incident, Action(Verb.RETRAIN, receiver)) for incident in incidents]
        key = digest("retrain", receiver, min(incident.key for incident in incidents))
        notice = about_incidents(self._config, key, 0, "retrain", incidents, self._now, len(incidents))
        notice = with_ownership(notice, self._config, (incident.name for incident in incidents))
        worst = worst_first(incidents)[0]
        rule = self._config.constraint(worst.name)
        waits = rule and not worst.explanation and searchable(self._config, rule).fields
        message = OutboxMessage(receiver, key, replace(notice, id=key), WAIT_FOR_CAUSES if waits else 0.0)
        self._effects.messages.append(message)
        self._effects.links.update((incident.key, key) for incident in incidents)

    def _mark(self, incident: Incident, *actions: Action) -> Incident:
        marked = self._state.incidents[incident.key] = incident.with_actions(*actions)
        return marked


def reason_to_ask(rule: Constraint, incident: Incident, slice: dict[str, str], version: str | None) -> str:
    """Why a kill of this slice needs approval even on `automatic`. Empty if the proof is clean."""
    if _is_whole_overflow(incident) or (OVERFLOW in incident.slice.values() and not rule.can_pool()):
        return "the proof is in the overflow, which mixes many slices"
    if "" in slice.values() or (version and incident.slice.get(version) == ""):
        return "its events do not say which version or slice they are of"
    return show_doubts(incident.doubts)


def _series(incident: Incident) -> tuple[str, list[tuple[str, str]]]:
    return incident.name, sorted(incident.slice.items())


def _is_whole_overflow(incident: Incident) -> bool:
    """Whether the series is the overflow in every field, so that not even its version is known."""
    return set(incident.slice.values()) == {OVERFLOW}
