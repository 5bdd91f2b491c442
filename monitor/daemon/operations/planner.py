"""What a person's act would do now, or why it is refused. Planning changes nothing.

A form shows a plan. The act makes the plan again in its own transaction, against what the form showed.
"""

import secrets
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from alerting.notice import digest
from monitor.config.acting import stopped_by, switch_fields
from monitor.config.outline import outline_switches
from monitor.config.spellings import rule_spellings, switch_spellings
from monitor.daemon.operations.preconditions import (
    AlreadyDone,
    Author,
    Conflict,
    Precondition,
    moment,
    state_of,
    who_did,
)
from monitor.daemon.operations.resolve_incidents import Queued, being_resolved, resolved_by
from monitor.model.acting_state import ActingState
from monitor.model.effects import AuditEntry
from monitor.model.errors import NotFound
from monitor.model.kill import Kill, place
from monitor.model.silence import Silence
from monitor.model.slices import within
from monitor.policy.switch_history import current_name, updated
from monitor.policy.switch_transitions import find_kill
from monitor.presentation.notices import for_slice
from monitor.store.acting import audit_log, incidents
from rules.core.errors import InputError
from rules.model.verdicts import Incident
from rules.spec.settings import unknown
from rules.spec.spelling import spell_slice

if TYPE_CHECKING:
    from monitor.config import Config

_ENDINGS = {"released": "released", "declined": "declined", "withdrawn": "withdrew"}
_ENGAGINGS = ("engaged", "approved")


@dataclass(frozen=True)
class Plan:
    log_id: int
    slice: dict[str, str]
    kill: Kill | None = None
    """The kill that the act is about."""
    resolves: tuple[Incident, ...] = ()
    withdraws: tuple[Kill, ...] = ()
    """Requests for approval that lapse, since the act resolves their last incidents."""
    stays_engaged: tuple[Kill, ...] = ()
    """Kills that go on stopping some of the slice."""
    silence: Silence | None = None
    """The silence that the act is about."""
    other_silences: tuple[Silence, ...] = ()
    """Those that mute some of the same notices."""
    awaits: tuple[Queued, ...] = ()
    """The commands that an earlier try of this act has queued, and that have not run yet."""

    @property
    def seen(self) -> Precondition:
        """The preconditions under which the act does just this."""
        return Precondition(
            self.kill.key if self.kill else None,
            state_of(self.kill),
            tuple(one.key for one in self.resolves),
            tuple(kill.key for kill in self.withdraws),
            self.log_id,
        )

    def as_json(self) -> dict[str, Any]:
        resolves = [{"key": one.key, "name": one.name, "slice": one.slice} for one in self.resolves]
        return {"resolves": resolves, **self.side_effects(), "expect": vars(self.seen)}

    def side_effects(self) -> dict[str, Any]:
        return {
            "withdraws": [kill.as_json() for kill in self.withdraws],
            "stays_engaged": [kill.as_json() for kill in self.stays_engaged],
            "other_silences": [silence.as_json() for silence in self.other_silences],
        }


@dataclass(frozen=True)
class ActPlanner:
    """`state` holds the groups of all sources. With no `author`, no act counts as a repeat."""

    connection: sa.Connection
    config: "Config"
    state: ActingState
    now: float
    seen: Precondition
    author: Author | None = None

    def engage(self, switch: str, slice: dict[str, str]) -> Plan:
        slice = self._whole(switch, slice)
        kill = find_kill(self.config, self.state, switch, slice)
        if not self._as_seen(switch, slice, kill):
            raise self._changed(switch, slice, kill, _ENGAGINGS)
        return self._plan(slice, kill=kill)

    def approve(self, switch: str, slice: dict[str, str]) -> Plan:
        slice, kill = self._find(switch, slice)
        if not kill or kill.engaged or not self._as_seen(switch, slice, kill):
            raise self._changed(switch, slice, kill, _ENGAGINGS)
        return self._plan(kill.slice, kill=kill)

    def decline(self, switch: str, slice: dict[str, str]) -> Plan:
        return self._end(switch, slice, engaged=False)

    def release(self, switch: str, slice: dict[str, str]) -> Plan:
        """It also declines a request, unless that is named by its id alone and so may be approved by now."""
        only_engaged = self.seen.kill is not None and self.seen.state is None
        return self._end(switch, slice, engaged=True if only_engaged else None)

    def resolve(self, key: str) -> Plan:
        if (incident := incidents.find(self.connection, key)) is None:
            raise NotFound("no incident has this key; closed ones last as long as `retention` says")
        if (closing := self._closing.get(key)) and incident.open:
            if self._mine(closing.why):
                return self._plan(incident.slice, awaits=(closing,))
            incident = replace(incident, closed_at=closing.at, closed_why=closing.why)
        if not incident.open:
            kind = AlreadyDone if self._mine(incident.closed_why) else Conflict
            when = moment(incident.closed_at or self.now)
            raise kind(f"This incident was closed already, at {when}: {incident.closed_why}.")
        backed = [kill for kill in self.state.kills.values() if key in kill.incidents]
        kill = min(backed, key=lambda one: one.key != self.seen.kill, default=None)
        if kill and not self._as_seen(kill.switch, kill.slice, kill):
            raise self._changed(kill.switch, kill.slice, kill)
        if not kill and (self.seen.kill or self.seen.state not in (None, "serving")):
            raise Conflict(self._ending(self.seen.kill or "") or "No kill rests on this incident any more.")
        return self._resolving(incident.slice, kill, [incident], ended=None)

    def silence(self, constraint: str | None, slice: dict[str, str]) -> Plan:
        """Its `silence` is the author's own for the same notices and reason, which the act only extends."""
        rules = [rule for rule in self.config.constraints if constraint in (None, rule.name)]
        if constraint is not None and not rules:
            raise NotFound(unknown("constraint", constraint[:100], [r.name for r in self.config.constraints]))
        fields = {field for rule in rules for field in rule.slice_fields(self.config.sources[rule.source])}
        if strange := sorted(slice.keys() - fields):
            raise InputError(unknown("slice field", strange[0][:100], fields))
        slice = spell_slice(slice, rule_spellings(self.config, rules))
        others = self._overlapping(constraint, slice)
        same = [one for one in others if (one.constraint, one.slice) == (constraint, slice)]
        self._refuse_new(same, repeatable=True)
        if ended := self._last(self.silence_id(constraint, slice), ("unsilenced",)):
            raise Conflict(f"This silence was made already, and {who_did(ended, 'ended it', self.now)}")
        own = next((one for one in same if (one.who, one.reason) == self.author), None)
        return self._plan(slice, silence=own, other_silences=tuple(one for one in others if one is not own))

    def silence_id(self, constraint: str | None, slice: dict[str, str]) -> str:
        """A form that is submitted again gives the same id."""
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
        self._refuse_new(others, repeatable=False)
        return self._plan(silence.slice, silence=silence, other_silences=tuple(others))

    def resend(self, receiver: str | None) -> Plan:
        if receiver is not None and receiver not in self.config.receivers:
            raise NotFound(unknown("receiver", receiver[:100], self.config.receivers))
        if self.seen.log_id is not None and (
            entry := self._last(resend_key(receiver), ("resent",), after=self.seen.log_id)
        ):
            raise self._refusal(who_did(entry, "queued these notices again", self.now), entry)
        return self._plan({})

    def behind(self, kill: Kill) -> list[Incident]:
        """The open incidents that asked for a kill, or would have."""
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
        """Without those that someone has resolved, and that their source has yet to close."""
        every = (one for group in self.state.groups.values() for one in group.incidents.values())
        return [one for one in every if one.key not in self._closing]

    def is_authors(self, entry: AuditEntry) -> bool:
        """The log adds particulars to some reasons, in brackets."""
        if self.author is None or entry.who != self.author.who:
            return False
        return entry.reason == self.author.reason or (
            entry.switch is None and entry.reason.startswith(f"{self.author.reason} (")
        )

    def last_engaging(self, kill: Kill) -> AuditEntry | None:
        return self._last(kill.key, _ENGAGINGS)

    @cached_property
    def _closing(self) -> dict[str, Queued]:
        return being_resolved(self.connection)

    def _plan(self, slice: dict[str, str], **effects: Any) -> Plan:
        return Plan(audit_log.last_id(self.connection), slice, **effects)

    def _end(self, switch: str, slice: dict[str, str], engaged: bool | None) -> Plan:
        slice, kill = self._find(switch, slice)
        if kill is None and (unfinished := self._unfinished(switch, slice)):
            return unfinished
        if not kill or engaged not in (None, kill.engaged) or not self._as_seen(switch, slice, kill):
            declining = engaged is False or self.seen.state == "awaiting_approval"
            raise self._changed(switch, slice, kill, ("declined",) if declining else ("released", "declined"))
        return self._resolving(kill.slice, kill, self.behind(kill), ended=kill)

    def _unfinished(self, switch: str, slice: dict[str, str]) -> Plan | None:
        """What is left of a release whose incidents are still open, since their source did not answer."""
        if switch not in self.config.switches:
            return None
        last = self._last_ending(switch, slice)
        if last and self.is_authors(last):
            mine = {one for one in self._closing.values() if self._mine(one.why)}
            if mine:
                return self._plan(slice, awaits=tuple(sorted(mine)))
        backed = {key for kill in self.state.kills.values() for key in kill.incidents}
        left = [
            one
            for one in self.open_incidents
            if f"kill:{switch}" in one.actions
            and one.key not in backed
            and stopped_by(self.config, switch, one.slice) == slice
        ]
        return (
            self._resolving(slice, None, left, ended=None) if left and self.seen == Precondition() else None
        )

    def _resolving(
        self, slice: dict[str, str], kill: Kill | None, resolves: list[Incident], ended: Kill | None
    ) -> Plan:
        """An act may do less than the person saw, if an incident has closed since, but never more."""
        keys = {one.key for one in resolves}
        others = [one for one in self.state.kills.values() if one is not ended]
        asking = (one for one in others if not one.engaged and keys.intersection(one.incidents))
        lapsing = [one for one in asking if keys.union(self._closing).issuperset(one.incidents)]
        if (known := self.seen.incidents) is not None and (new := keys - set(known)):
            first = next(one for one in resolves if one.key in new)
            more = f", and {len(new) - 1:,} more" if len(new) > 1 else ""
            raise Conflict(
                f"This would now also resolve {first.name}{for_slice(first.slice)}, which opened at "
                f"{moment(first.opened_at or self.now)}{more}."
            )
        for one in lapsing:
            if self.seen.withdraws is not None and one.key not in self.seen.withdraws:
                raise Conflict(
                    f"This would now also withdraw the kill that waits for approval on {one.switch}"
                    f"{for_slice(one.slice)}, since it has no other open incident."
                )
        engaged = (one for one in others if one.engaged)
        staying = [one for one in engaged if within(slice, one.slice) or within(one.slice, slice)]
        return Plan(
            audit_log.last_id(self.connection), slice, kill, tuple(resolves), tuple(lapsing), tuple(staying)
        )

    def _as_seen(self, switch: str, slice: dict[str, str], kill: Kill | None) -> bool:
        seen = self.seen
        if seen.kill not in (None, kill and kill.key) or seen.state not in (None, state_of(kill)):
            return False
        if kill or seen.log_id is None:
            return True
        # The slice serves, as it did. But a kill may have come and gone since.
        return not self._last_ending(switch, slice, seen.log_id)

    def _changed(
        self, switch: str, slice: dict[str, str], kill: Kill | None, wanted: tuple[str, ...] = ()
    ) -> Conflict:
        """Say how the kill that the person meant has ended, and what stands now.

        `wanted` are the actions in the log by which the act would be done already.
        """
        kill_id, where = self.seen.kill, f"{switch}{for_slice(slice)}"
        if kill is None:
            last = self._last_ending(switch, slice)
            story = self._ending(kill_id) if kill_id else ""
            if last and last.key != kill_id:
                which = "a later kill" if story else "the last kill"
                story += " " + who_did(last, f"{_ENDINGS[last.action]} {which}", self.now)
            text = f"Switch {where} is neither engaged nor waiting for approval. {story.strip()}".strip()
            return self._refusal(
                text, last if last and last.action in wanted and kill_id in (None, last.key) else None
            )
        new = kill_id not in (None, kill.key)
        began = AuditEntry(kill.since, kill.key, "", kill.who, kill.reason, switch, slice)
        if not kill.engaged:
            text = f"{'A new' if new else 'A'} kill waits for approval on {where}, and stops nothing yet: "
            text += who_did(began, "asked for it", self.now)
        elif new:
            text = f"A new kill is engaged on {where}: {who_did(began, 'engaged it', self.now)}"
        else:
            verb = "approved this kill meanwhile," if self._last(kill.key, ("approved",)) else "engaged it"
            text = f"Switch {where} is engaged already: {who_did(began, verb, self.now)}"
        if kill_id and new:
            return Conflict(f"{self._ending(kill_id) or 'The kill that you named is not in force.'} {text}")
        return self._refusal(text, began if kill.engaged and wanted == _ENGAGINGS else None)

    def _ending(self, kill_id: str) -> str:
        entry = self._last(kill_id, tuple(_ENDINGS))
        return who_did(entry, f"{_ENDINGS[entry.action]} the earlier kill", self.now) if entry else ""

    def _refusal(self, text: str, same_act: AuditEntry | None) -> Conflict:
        return AlreadyDone(text) if same_act and self.is_authors(same_act) else Conflict(text)

    def _refuse_new(self, silences: list[Silence], repeatable: bool) -> None:
        """Refuse if one of these was made after the person looked."""
        if self.seen.log_id is None:
            return
        for silence in silences:
            if entry := self._last(silence.id, ("silenced",), after=self.seen.log_id):
                what = f"silenced {silence.constraint or 'every constraint'}{for_slice(silence.slice)}"
                text = who_did(entry._replace(reason=silence.reason), what, self.now)
                text += f" That lasts until {moment(silence.until)}."
                raise self._refusal(text, entry if repeatable else None)

    def _overlapping(self, constraint: str | None, slice: dict[str, str]) -> list[Silence]:
        return [
            one
            for one in self.state.silences
            if (None in (constraint, one.constraint) or constraint == one.constraint)
            and all(slice.get(field, value) == value for field, value in one.slice.items())
        ]

    def _last(self, key: str, actions: tuple[str, ...], after: int = 0) -> AuditEntry | None:
        return audit_log.last_of_key(self.connection, key, actions, after)

    def _last_ending(self, switch: str, slice: dict[str, str], after: int = 0) -> AuditEntry | None:
        return audit_log.last_of_slice(self.connection, self._names_of(switch), slice, tuple(_ENDINGS), after)

    def _names_of(self, switch: str) -> set[str]:
        """Every name that a switch has had. The log files a kill under the name that it began with."""
        history = updated(self.state.switch_history, outline_switches(self.config))
        current = current_name(history, switch)
        return {switch, *(name for name in history if current_name(history, name) == current)}

    def _mine(self, why: str | None) -> bool:
        return self.author is not None and why == resolved_by(self.author)

    def _find(self, switch: str, slice: dict[str, str]) -> tuple[dict[str, str], Kill | None]:
        """A kill can be found even if its switch has left the file, or has another `by`."""
        kept = self._spelt(switch, slice)
        if kill := find_kill(self.config, self.state, switch, kept):
            return kept, kill
        if self._last_ending(switch, kept):
            return kept, None
        known = any(kill.switch == switch for kill in self.state.kills.values())
        return (kept if known and switch not in self.config.switches else self._whole(switch, slice)), None

    def _whole(self, switch: str, slice: dict[str, str]) -> dict[str, str]:
        """A slice with exactly the switch's fields: a typo must not stop nothing, or everything."""
        if switch not in self.config.switches:
            raise NotFound(unknown("switch", switch[:100], self.config.switches))
        fields = switch_fields(self.config, switch)
        if slice.keys() != set(fields):
            wanted = f"a value for {', '.join(fields)}, and for nothing else" if fields else "no slice"
            raise InputError(f"switch {switch} takes {wanted}")
        return self._spelt(switch, {field: slice[field] for field in fields})

    def _spelt(self, switch: str, slice: dict[str, str]) -> dict[str, str]:
        """A kill that is named exactly is found even if its field's type has been edited since."""
        if place(switch, slice) in self.state.kills:
            return slice
        return spell_slice(slice, switch_spellings(self.config, switch))


def resend_key(receiver: str | None) -> str:
    """The key under which the log files a resend."""
    return f"resend/{receiver or ''}"
