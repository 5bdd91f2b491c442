"""The action policy: whether an incident kills and retrains. The daemon and the dry run both use it."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from alerting.notice import digest
from alerting.receiver import Retrainer
from monitor.config.action_settings import stopped_by
from monitor.model.decision_effects import GUARDBAND
from monitor.model.kill import Kill
from monitor.model.slice_matching import within
from monitor.policy.cause_notices import awaits_cause
from monitor.policy.decision_base import Decision
from monitor.policy.min_serving_versions import too_few_left
from monitor.policy.switch_transitions import SwitchTransitions
from monitor.presentation import action_reasons
from monitor.presentation.notices import about_incidents, with_ownership, worst_first
from rules.model.actions_taken import Action, Verb
from rules.model.constraint import Constraint
from rules.model.proof_doubts import show_doubts
from rules.model.statuses_and_incidents import OVERFLOW, DatedProof, Incident, LiveSlices, Transition

WAIT_FOR_CAUSES = 30.0
"""The most seconds for which a retraining request is held for the search for its incident's causes."""
MAX_FINDINGS = 30
"""How many of an incident's proofs are kept: the first, and the latest ones."""


class ChangedIncidents(NamedTuple):
    """The keys of changed incidents, in the order of their transitions. A closed one is only in `closed`."""

    opened: list[str]
    worse: list[str]
    closed: list[str]


@dataclass(frozen=True)
class ActionPolicy(Decision):
    live: LiveSlices = ()
    """The slices that the source is serving now, which are needed to check `keep_serving`."""

    @property
    def _switches(self) -> SwitchTransitions:
        return SwitchTransitions(self.config, self.state, self.effects, self.now)

    def record(self, transitions: Sequence[Transition]) -> ChangedIncidents:
        """Update the incidents with an evaluator's new evidence, and keep their actions and causes."""
        incidents = self.state.incidents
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
        for kill in list(self.state.kills.values()):
            self._detach(kill, set(closed), action_reasons.INCIDENTS_CLOSED, keep_if_empty=kill.engaged)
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
            incident = self.state.incidents[key]
            if key in new or incident.targets(Verb.COOLDOWN):
                rule = self.config.constraint(incident.name)
                if rule and rule.retrain and not _is_whole_overflow(incident):
                    by_receiver.setdefault(rule.retrain, []).append(incident)
        for receiver, incidents in by_receiver.items():
            if self.now < self.cooldown_ends(receiver):
                self._postpone_retraining(receiver, incidents)
            else:
                self._retrain(receiver, incidents)

    def cooldown_ends(self, receiver: str) -> float:
        retrainer = self.config.receivers[receiver]
        assert isinstance(retrainer, Retrainer)
        return self.state.retrained.get(receiver, -math.inf) + retrainer.cooldown

    def _with_findings(self, known: Incident, transition: Transition) -> Incident:
        """The transition's incident, with its proof added to the known ones if it is new."""
        new, rule = transition.incident, self.config.constraint(transition.incident.name)
        findings = known.history if known.measure == new.measure else new.history
        is_new = all((one.estimate, one.proof) != (new.estimate, new.proof) for one in findings)
        if transition.event != "worse" or not is_new or not rule:
            return replace(new, findings=findings)
        latest = DatedProof(transition.at, rule.limit, new.estimate, new.proof)
        return replace(
            new, limit=rule.limit, findings=(findings[0], *findings[1:][2 - MAX_FINDINGS :], latest)
        )

    def _lasting_actions(self, known: Incident, new: Incident) -> tuple[Action, ...]:
        """The actions of the `known` incident that carry over to its `new` state.

        If a rebuild has widened the incident's slice, the kill action is dropped, so that a kill of the wider
        slice is considered.
        """
        if known is new or not known.open:
            return ()
        rule = None if within(new.slice, known.slice) else self.config.constraint(new.name)
        outdated = Action(Verb.KILL, rule.kill) if rule and rule.kill else None
        return tuple(action for action in known.actions if action != outdated)

    def _kill_all(self, keys: Sequence[str]) -> None:
        """Consider a kill for each of these incidents, and attach each to the kill that it asks for."""
        asking: dict[str, list[str]] = {}
        # Under `keep_serving` one kill can hold back the next, so the order must not depend on the caller.
        for incident in worst_first(sorted((self.state.incidents[key] for key in keys), key=_series)):
            if kill := self._kill(self._without_stale_request(incident)):
                asking.setdefault(kill.key, []).append(incident.key)
        # Detach incidents from requests for approval that they no longer make, which can happen after an edit
        # of their constraint or switch.
        for kill in [kill for kill in self.state.kills.values() if not kill.engaged]:
            no_longer_asking = set(kill.incidents).intersection(keys) - set(asking.get(kill.key, ()))
            self._detach(kill, no_longer_asking, action_reasons.EDITED, keep_if_empty=kill.key in asking)
        for kill in [kill for kill in self.state.kills.values() if kill.key in asking]:
            asked_by = asking[kill.key]
            self._switches.save(replace(kill, incidents=tuple(dict.fromkeys((*kill.incidents, *asked_by)))))
            self.effects.links.update((key, kill.key) for key in asked_by)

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
        rule = self.config.constraint(incident.name)
        actions = tuple(
            action
            for action in incident.actions
            if action.verb is not Verb.APPROVAL_REQUESTED or (rule and action.target == rule.kill)
        )
        incident = self.state.incidents[incident.key] = replace(incident, actions=actions)
        return incident

    def _kill(self, incident: Incident) -> Kill | None:
        """Do what the switch's mode allows. Returns the kill that the incident now asks for, if any."""
        rule = self.config.constraint(incident.name)
        if not rule or not rule.kill or rule.kill in incident.targets(Verb.KILL):
            return None
        switch, mode = rule.kill, self.config.switches[rule.kill].mode
        slice = stopped_by(self.config, switch, incident.slice)
        if OVERFLOW in slice.values():
            self.state.add_actions(incident, Action(Verb.WITHHELD, switch))
            return None
        reason = action_reasons.for_kill(incident)
        kill = self._switches.covering(switch, slice) or self._switches.find(switch, slice)
        if not (kill and kill.engaged):
            if mode == "dry_run":
                if switch not in incident.targets(Verb.DRY_RUN):
                    self.log(incident.key, "dry_run", GUARDBAND, reason, switch, slice)
                self.state.add_actions(incident, Action(Verb.DRY_RUN, switch))
                return None
            doubt = reason_to_ask(rule, incident, slice, self.config.sources[rule.source].version)
            too_few = too_few_left(self.config, self.state, rule, slice, self.live)
            doubts = [one for one in (doubt, too_few) if one]
            request = action_reasons.for_kill(incident, doubts)
            if mode == "automatic" and not doubts:
                kill = self._switches.engage(switch, slice, GUARDBAND, reason)
            elif kill is None:
                kill = self._switches.request(switch, slice, request)
            elif kill.reason.startswith(reason):
                # The request was made for this incident, whose doubts may have changed since.
                kill = self._switches.save(replace(kill, reason=request))
        self.state.add_actions(
            incident, Action(Verb.KILL if kill.engaged else Verb.APPROVAL_REQUESTED, switch)
        )
        return kill

    def _postpone_retraining(self, receiver: str, incidents: Iterable[Incident]) -> None:
        for incident in incidents:
            if receiver not in incident.targets(Verb.COOLDOWN):
                reason = action_reasons.cooldown(receiver, self.cooldown_ends(receiver))
                self.log(incident.key, "cooldown", GUARDBAND, reason)
                self.state.add_actions(incident, Action(Verb.COOLDOWN, receiver))

    def _retrain(self, receiver: str, incidents: Sequence[Incident]) -> None:
        self.state.retrained[receiver] = self.now
        incidents = [
            self.state.add_actions(incident, Action(Verb.RETRAIN, receiver)) for incident in incidents
        ]
        key = digest("retrain", receiver, min(incident.key for incident in incidents))
        notice = about_incidents(self.config, key, 0, "retrain", incidents, self.now, len(incidents))
        notice = with_ownership(notice, self.config, (incident.name for incident in incidents))
        hold = WAIT_FOR_CAUSES if awaits_cause(self.config, worst_first(incidents)[0]) else 0.0
        self.send(receiver, key, replace(notice, id=key), hold)
        self.effects.links.update((incident.key, key) for incident in incidents)


def reason_to_ask(rule: Constraint, incident: Incident, slice: dict[str, str], version: str | None) -> str:
    """Why a kill of this slice needs approval even on `automatic`. Empty if the proof is clean."""
    if _is_whole_overflow(incident) or (OVERFLOW in incident.slice.values() and not rule.can_pool()):
        return action_reasons.IN_OVERFLOW
    if "" in slice.values() or (version and incident.slice.get(version) == ""):
        return action_reasons.UNKNOWN_SLICE
    return show_doubts(incident.doubts)


def _series(incident: Incident) -> tuple[str, list[tuple[str, str]]]:
    return incident.name, sorted(incident.slice.items())


def _is_whole_overflow(incident: Incident) -> bool:
    """Whether the series is the overflow in every field, so that not even its version is known."""
    return set(incident.slice.values()) == {OVERFLOW}
