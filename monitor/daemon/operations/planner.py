"""Works out what an operation would do now, or why it is refused. Planning changes nothing.

A form shows a plan. The operation plans again in its own transaction, and checks against what was shown.
"""

import secrets
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from alerting.notice import digest
from monitor.config.action_settings import stopped_by, switch_fields
from monitor.config.requested_slice_normalisation import rule_spellings, switch_spellings
from monitor.daemon.operations.check_preconditions import ENGAGING_ACTIONS, ConflictChecker
from monitor.daemon.operations.plan import Plan
from monitor.daemon.operations.preconditions import AlreadyDone, Conflict, Precondition, who_did
from monitor.daemon.operations.queue_resolve_command import QueuedResolve, being_resolved, resolved_by
from monitor.model.errors import NO_INCIDENT, NotFound
from monitor.model.kill import Kill, slice_key
from monitor.model.silence import Silence
from monitor.model.slice_matching import within
from monitor.policy.switch_transitions import find_kill
from monitor.presentation.notices import for_slice
from monitor.presentation.phrases import show_moment
from monitor.store.acting import audit_log, incidents
from rules.core.errors import InputError
from rules.model.actions_taken import Verb
from rules.model.statuses_and_incidents import Incident
from rules.spec.canonical_values import spell_slice, without_hash
from rules.spec.settings_base import unknown


@dataclass(frozen=True)
class OperationPlanner(ConflictChecker):
    """One method for each operation. Each returns its `Plan`, or raises the reason why it is refused."""

    def engage(self, switch: str, slice: dict[str, str]) -> Plan:
        slice = self._checked_slice(switch, slice)
        kill = find_kill(self.config, self.state, switch, slice)
        if not self._is_as_seen(switch, slice, kill):
            raise self._conflict(switch, slice, kill, ENGAGING_ACTIONS)
        return self._plan(slice, kill=kill)

    def approve(self, switch: str, slice: dict[str, str]) -> Plan:
        slice, kill = self._find(switch, slice)
        if not kill or kill.engaged or not self._is_as_seen(switch, slice, kill):
            raise self._conflict(switch, slice, kill, ENGAGING_ACTIONS)
        return self._plan(kill.slice, kill=kill)

    def decline(self, switch: str, slice: dict[str, str]) -> Plan:
        return self._end(switch, slice, engaged=False)

    def release(self, switch: str, slice: dict[str, str]) -> Plan:
        """Plan to release an engaged kill, or to decline one that awaits approval.

        If the caller gave the kill's id but not its state, only an engaged kill is accepted.
        """
        only_engaged = self.seen.kill is not None and self.seen.state is None
        return self._end(switch, slice, engaged=True if only_engaged else None)

    def resolve(self, key: str) -> Plan:
        if (incident := incidents.find(self.connection, key)) is None:
            raise NotFound(NO_INCIDENT)
        if (closing := self._closing.get(key)) and incident.open:
            if self._resolved_by_author(closing.why):
                return self._plan(incident.slice, awaits=(closing,))
            incident = replace(incident, closed_at=closing.at, closed_why=closing.why)
        if not incident.open:
            kind = AlreadyDone if self._resolved_by_author(incident.closed_why) else Conflict
            when = show_moment(incident.closed_at or self.now)
            raise kind(f"This incident was closed already, at {when}: {incident.closed_why}.")
        backed = [kill for kill in self.state.kills.values() if key in kill.incidents]
        kill = min(backed, key=lambda one: one.key != self.seen.kill, default=None)
        if kill and not self._is_as_seen(kill.switch, kill.slice, kill):
            raise self._conflict(kill.switch, kill.slice, kill)
        if not kill and (self.seen.kill or self.seen.state not in (None, "serving")):
            raise Conflict(self._ending(self.seen.kill or "") or "No kill rests on this incident any more.")
        return self._resolving(incident.slice, kill, [incident], ended=None)

    def silence(self, constraint: str | None, slice: dict[str, str]) -> Plan:
        """Plan a silence. If the author has the same one for the same reason, the plan extends it."""
        rules = [rule for rule in self.config.constraints if constraint in (None, rule.name)]
        if constraint is not None and not rules:
            raise NotFound(unknown("constraint", constraint[:100], [r.name for r in self.config.constraints]))
        fields = {field for rule in rules for field in rule.slice_names(self.config.sources[rule.source])}
        if unknown_fields := sorted(slice.keys() - fields):
            raise InputError(unknown("slice field", unknown_fields[0][:100], fields))
        slice = spell_slice(slice, rule_spellings(self.config, rules))
        others = self._overlapping(constraint, slice)
        same = [one for one in others if (one.constraint, one.slice) == (constraint, slice)]
        self._refuse_unseen_silences(same, repeatable=True)
        if ended := self._last(self.silence_id(constraint, slice), ("unsilenced",)):
            raise Conflict(f"This silence was made already, and {who_did(ended, 'ended it', self.now)}")
        own = next((one for one in same if (one.who, one.reason) == self.author), None)
        return self._plan(slice, silence=own, other_silences=tuple(one for one in others if one is not own))

    def silence_id(self, constraint: str | None, slice: dict[str, str]) -> str:
        """A new silence's id. It is derived from `log_id`, if given, so a resubmitted form reuses it."""
        if self.seen.log_id is None:
            return secrets.token_hex(6)
        return digest(self.seen.log_id, constraint, slice)[:12]

    def unsilence(self, id: str) -> Plan:
        silence = next((one for one in self.state.silences if one.id == id), None)
        if silence is None:
            if ended := self._last(id, ("unsilenced",)):
                raise self._refusal(who_did(ended, "ended this silence", self.now), ended)
            raise NotFound("no silence in force has this id; it may have run out")
        others = [one for one in self._overlapping(silence.constraint, silence.slice) if one.id != id]
        self._refuse_unseen_silences(others, repeatable=False)
        return self._plan(silence.slice, silence=silence, other_silences=tuple(others))

    def resend(self, receiver: str | None) -> Plan:
        if receiver is not None and receiver not in self.config.receivers:
            raise NotFound(unknown("receiver", receiver[:100], self.config.receivers))
        if self.seen.log_id is not None and (
            entry := self._last(resend_key(receiver), ("resent",), after=self.seen.log_id)
        ):
            raise self._refusal(who_did(entry, "queued these notices again", self.now), entry)
        return self._plan({})

    def incidents_behind(self, kill: Kill) -> list[Incident]:
        """The open incidents that asked for this kill, or whose constraint and slice would lead to it."""
        switches = self._names_of(kill.switch)
        names = {rule.name for rule in self.config.constraints if rule.kill in switches}
        asked = set(kill.incidents)
        return [
            one
            for one in self.open_incidents
            if one.key in asked or (one.name in names and within(one.slice, kill.slice))
        ]

    @cached_property
    def open_incidents(self) -> list[Incident]:
        """The open incidents, except those that someone has resolved and their source has yet to close."""
        every = (one for group in self.state.groups.values() for one in self.state.members(group))
        return [one for one in every if one.key not in self._closing]

    @cached_property
    def _closing(self) -> dict[str, QueuedResolve]:
        return being_resolved(self.connection)

    def _plan(self, slice: dict[str, str], **effects: Any) -> Plan:
        return Plan(audit_log.last_id(self.connection), slice, **effects)

    def _end(self, switch: str, slice: dict[str, str], engaged: bool | None) -> Plan:
        """Plan to end a kill.

        The kill must be engaged if `engaged` is True, and await approval if it is False. None accepts either.
        """
        slice, kill = self._find(switch, slice)
        if kill is None and (unfinished := self._unfinished(switch, slice)):
            return unfinished
        if not kill or engaged not in (None, kill.engaged) or not self._is_as_seen(switch, slice, kill):
            declining = engaged is False or self.seen.state == "awaiting_approval"
            raise self._conflict(
                switch, slice, kill, ("declined",) if declining else ("released", "declined")
            )
        return self._resolving(kill.slice, kill, self.incidents_behind(kill), ended=kill)

    def _unfinished(self, switch: str, slice: dict[str, str]) -> Plan | None:
        """Plan the rest of a release whose kill has ended, but whose incidents are still open.

        That happens when their source did not answer in time. Returns None if nothing is left to do.
        """
        if switch not in self.config.switches:
            return None
        last = self._last_ending(switch, slice)
        if last and self.is_authors(last):
            mine = {one for one in self._closing.values() if self._resolved_by_author(one.why)}
            if mine:
                return self._plan(slice, awaits=tuple(sorted(mine)))
        backed = {key for kill in self.state.kills.values() for key in kill.incidents}
        left = [
            one
            for one in self.open_incidents
            if switch in one.targets(Verb.KILL)
            and one.key not in backed
            and stopped_by(self.config, switch, one.slice) == slice
        ]
        if not left or self.seen != Precondition():
            return None
        return self._resolving(slice, None, left, ended=None)

    def _resolving(
        self, slice: dict[str, str], kill: Kill | None, resolves: list[Incident], ended: Kill | None
    ) -> Plan:
        """Plan to resolve these incidents, and to withdraw the requests for approval that depend on them.

        Raises `Conflict` if that would affect an incident or a request that the operator was not shown.
        """
        keys = {one.key for one in resolves}
        others = [one for one in self.state.kills.values() if one is not ended]
        asking = (one for one in others if not one.engaged and keys.intersection(one.incidents))
        withdrawn = [one for one in asking if keys.union(self._closing).issuperset(one.incidents)]
        if (known := self.seen.incidents) is not None and (new := keys - set(known)):
            first = next(one for one in resolves if one.key in new)
            more = f", and {len(new) - 1:,} more" if len(new) > 1 else ""
            raise Conflict(
                f"This would now also resolve {first.name}{for_slice(first.slice)}, which opened at "
                f"{show_moment(first.opened_at or self.now)}{more}."
            )
        for one in withdrawn:
            if self.seen.withdraws is not None and one.key not in self.seen.withdraws:
                raise Conflict(
                    f"This would now also withdraw the kill that waits for approval on {one.switch}"
                    f"{for_slice(one.slice)}, since it has no other open incident."
                )
        engaged = (one for one in others if one.engaged)
        staying = [one for one in engaged if within(slice, one.slice) or within(one.slice, slice)]
        return Plan(
            audit_log.last_id(self.connection), slice, kill, tuple(resolves), tuple(withdrawn), tuple(staying)
        )

    def _overlapping(self, constraint: str | None, slice: dict[str, str]) -> list[Silence]:
        """The silences that mute some of the notices of this constraint and slice."""
        return [
            one
            for one in self.state.silences
            if (None in (constraint, one.constraint) or constraint == one.constraint)
            and all(slice.get(field, value) == value for field, value in one.slice.items())
        ]

    def _resolved_by_author(self, why: str | None) -> bool:
        return self.author is not None and why == resolved_by(self.author)

    def _find(self, switch: str, slice: dict[str, str]) -> tuple[dict[str, str], Kill | None]:
        """The normalised slice and its kill, even if the switch has left the file or has another `by`."""
        normalised = self._normalised(switch, slice)
        if kill := find_kill(self.config, self.state, switch, normalised):
            return normalised, kill
        if self._last_ending(switch, normalised):
            return normalised, None
        known = any(kill.switch == switch for kill in self.state.kills.values())
        if known and switch not in self.config.switches:
            return normalised, None
        return self._checked_slice(switch, slice), None

    def _checked_slice(self, switch: str, slice: dict[str, str]) -> dict[str, str]:
        """Require exactly the switch's fields, since a typo could stop nothing, or everything."""
        if switch not in self.config.switches:
            raise NotFound(unknown("switch", switch[:100], self.config.switches))
        fields = switch_fields(self.config, switch)
        if slice.keys() != set(fields):
            wanted = f"a value for {', '.join(fields)}, and for nothing else" if fields else "no slice"
            raise InputError(f"switch {switch} takes {wanted}")
        return self._normalised(switch, {field: slice[field] for field in fields})

    def _normalised(self, switch: str, slice: dict[str, str]) -> dict[str, str]:
        """Normalise the slice's values, unless a kill is stored under them exactly as given.

        Such a kill may predate an edit of a field's type, which changes how values are normalised.
        """
        if slice_key(switch, slice) in self.state.kills:
            return slice
        spelt = spell_slice(slice, switch_spellings(self.config, switch))
        cut = {field: without_hash(value) for field, value in spelt.items()}
        kills = self.state.kills
        return cut if slice_key(switch, cut) in kills and slice_key(switch, spelt) not in kills else spelt


def resend_key(receiver: str | None) -> str:
    """The key of a resend's entry in the audit log."""
    return f"resend/{receiver or ''}"
