"""What people do to a running daemon. Each act has a name and a reason, and goes into the audit log."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import sqlalchemy as sa

from monitor.acting.board import NotFound
from monitor.acting.latching import Latching
from monitor.acting.records import deciding
from monitor.acting.remedies import noted
from monitor.acting.state import GUARDBAND, Entry, Latch, Silence, within
from monitor.acting.wording import for_slice
from monitor.config.acting import stopped_by, switch_fields
from monitor.config.spellings import rule_spellings, switch_spellings
from monitor.daemon.intake import Unavailable
from monitor.store import outbox, silences
from rules.errors import InputError
from rules.quantities import DAY, show_duration, show_time
from rules.settings import unknown
from rules.spelling import spell_slice
from rules.text import one_line
from rules.verdicts import Incident

if TYPE_CHECKING:
    from monitor.daemon.daemon import Daemon

LONGEST_SILENCE = 90 * DAY


class Conflict(InputError):
    """The thing is there, but not in the state that the act needs."""


class Operator:
    """Methods wait for the store. A refusal is an `InputError`, and changes nothing."""

    def __init__(self, daemon: "Daemon", who: str, reason: str) -> None:
        self._daemon, self._config = daemon, daemon.config
        self._who, self._reason = one_line(who.strip(), 200), one_line(reason.strip(), 2000)
        if not self._who or not self._reason or self._who.lower() == GUARDBAND:
            raise InputError("give your own `name`, and a `reason`; both go into the audit log")

    def engage(self, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        """Stop a slice, whatever the switch's mode."""
        slice = self._spelt(switch, slice)
        with self._deciding() as (_, latching):
            return self._engage(latching, switch, self._whole(switch, slice))

    def approve(self, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        """Grant a kill that a proof has asked for."""
        slice = self._spelt(switch, slice)
        with self._deciding() as (_, latching):
            latch = self._find(latching, switch, slice)
            if latch.engaged:
                raise Conflict(f"switch {switch} is engaged already{for_slice(slice)}")
            return self._engage(latching, switch, latch.slice)

    def release(self, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        """Let a slice serve again, or decline its kill, and resolve its incidents so that they can kill anew.

        The release comes first: it must work even while the source cannot be evaluated. If the rest is cut
        short, the same call finishes it.
        """
        slice = self._spelt(switch, slice)
        with self._deciding() as (_, latching):
            if not (behind := self._left_behind(latching, switch, slice)):
                latch = self._find(latching, switch, slice)
                behind, slice = self._behind(latching, latch), latch.slice
                latching.release(latch, self._who, self._reason)
        try:
            resolved = self._resolve(behind)
        except Unavailable as error:
            raise Unavailable(
                f"the switch is released, but its incidents cannot kill again; release it once more: {error}"
            ) from None
        return {"switch": switch, "slice": slice, "state": "released", "resolved": resolved}

    def resolve(self, key: str) -> Incident:
        """Close an incident and start its series afresh. A switch that it engaged stays so."""
        if (incident := self._daemon.incident(key)) is None:
            raise NotFound("no incident has this key; `guardband incidents` lists them")
        if not (incident.open and self._resolve([incident]) and (closed := self._daemon.incident(key))):
            raise Conflict(f"incident {key} is closed already")
        with self._deciding() as (_, latching):
            self._log(latching, key, "resolved", closed.slice)
        return closed

    def silence(self, constraint: str | None, slice: dict[str, str], seconds: float) -> Silence:
        """Mute one constraint, or all, in the slices that have these values."""
        rules = [rule for rule in self._config.constraints if constraint in (None, rule.name)]
        if constraint is not None and not rules:
            raise NotFound(
                unknown("constraint", constraint[:100], [r.name for r in self._config.constraints])
            )
        fields = {field for rule in rules for field in rule.slice_fields(self._config.sources[rule.source])}
        if strange := sorted(slice.keys() - fields):
            raise InputError(unknown("slice field", strange[0][:100], fields))
        slice = spell_slice(slice, rule_spellings(self._config, rules))
        if seconds > LONGEST_SILENCE:
            raise InputError(f"a silence lasts at most {show_duration(LONGEST_SILENCE)}")
        with self._deciding() as (connection, latching):
            until = latching.now + seconds
            silence = Silence(secrets.token_hex(6), constraint, slice, until, self._who, self._reason)
            silences.add(connection, silence)
            self._log(
                latching,
                silence.id,
                "silenced",
                silence.slice,
                f"{constraint or 'all'} until {show_time(until)}",
            )
            latching.effects.links.update(
                (one.key, silence.id)
                for one in _open(latching)
                if silence.covers(one.name, one.slice, latching.now)
            )
        return silence

    def unsilence(self, id: str) -> Silence:
        with self._deciding() as (connection, latching):
            silence = next((silence for silence in latching.memory.silences if silence.id == id), None)
            if silence is None:
                raise NotFound("no silence in force has this id; `guardband silences` lists them")
            silences.remove(connection, id)
            self._log(latching, id, "unsilenced", silence.slice, silence.constraint or "all")
        return silence

    def resend(self, receiver: str | None) -> int:
        """Queue the notices that were given up, of one receiver or of all. Returns how many."""
        if receiver is not None and receiver not in self._config.receivers:
            raise NotFound(unknown("receiver", receiver[:100], self._config.receivers))
        with self._deciding() as (connection, latching):
            count = outbox.resend(connection, [receiver] if receiver else list(self._config.receivers))
            self._log(latching, "", "resent", None, f"{count} to {receiver or 'all receivers'}")
        return count

    @contextmanager
    def _deciding(self) -> Iterator[tuple[sa.Connection, Latching]]:
        now = time.time()
        with (
            self._daemon.database.write() as connection,
            deciding(connection, None, now) as (memory, effects),
        ):
            yield connection, Latching(self._config, memory, effects, now)
        self._daemon.acting.follow(effects)

    def _spelt(self, switch: str, slice: dict[str, str]) -> dict[str, str]:
        """A latch that is named exactly is found even if its field's type has been edited since."""
        latches = board.latches if (board := self._daemon.acting.board) else ()
        if any((latch.switch, latch.slice) == (switch, slice) for latch in latches):
            return slice
        return spell_slice(slice, switch_spellings(self._config, switch))

    def _engage(self, latching: Latching, switch: str, slice: dict[str, str]) -> dict[str, Any]:
        latch = latching.engage(switch, slice, self._who, self._reason)
        answered = {one.key: noted(one, f"kill:{switch}") for one in self._behind(latching, latch)}
        for case in latching.memory.cases.values():
            case.incidents |= {key: answered[key] for key in case.incidents if key in answered}
        latching.effects.links.update((key, latch.key) for key in answered)
        latching.effects.amended += answered.values()
        return latching.keep(replace(latch, incidents=tuple(answered))).as_json()

    def _resolve(self, incidents: list[Incident]) -> list[str]:
        """In one commit for each source. Returns the keys of those that were still open."""
        why, resolved = f"resolved by {self._who}: {self._reason}", []
        for source in dict.fromkeys(one.source for one in incidents):
            keys = [one.key for one in incidents if one.source == source]
            resolved += self._daemon.command(source, "resolve_all", keys=keys, why=why)
        return resolved

    def _left_behind(self, latching: Latching, switch: str, slice: dict[str, str]) -> list[Incident]:
        """The incidents whose kill was released by a call that ended before it had resolved them."""
        if switch not in self._config.switches or latching.find(switch, slice):
            return []
        backed = {key for latch in latching.memory.latches.values() for key in latch.incidents}
        killed = (one for one in _open(latching) if f"kill:{switch}" in one.actions and one.key not in backed)
        return [one for one in killed if stopped_by(self._config, switch, one.slice) == slice]

    def _behind(self, latching: Latching, latch: Latch) -> list[Incident]:
        """The open incidents that asked for a kill, or would have."""
        names = {rule.name for rule in self._config.constraints if rule.kill == latch.switch}
        asked = set(latch.incidents)
        return [
            one
            for one in _open(latching)
            if one.key in asked or (one.name in names and within(one.slice, latch.slice))
        ]

    def _find(self, latching: Latching, switch: str, slice: dict[str, str]) -> Latch:
        """A latch can be found even if its switch has left the file, or has another `by`."""
        if latch := latching.find(switch, slice):
            return latch
        if switch in self._config.switches or not any(
            latch.switch == switch for latch in latching.memory.latches.values()
        ):
            self._whole(switch, slice)
        raise Conflict(
            f"switch {switch} is neither engaged nor waiting for approval{for_slice(slice)}; "
            "`guardband switch list` shows what is"
        )

    def _whole(self, switch: str, slice: dict[str, str]) -> dict[str, str]:
        """A slice with exactly the switch's fields: a typo must not stop nothing, or everything."""
        if switch not in self._config.switches:
            raise NotFound(unknown("switch", switch[:100], self._config.switches))
        fields = switch_fields(self._config, switch)
        if slice.keys() != set(fields):
            wanted = f"a value for {', '.join(fields)}, and for nothing else" if fields else "no slice"
            raise InputError(f"switch {switch} takes {wanted}")
        return {field: slice[field] for field in fields}

    def _log(
        self, latching: Latching, key: str, action: str, slice: dict[str, str] | None, what: str = ""
    ) -> None:
        reason = f"{self._reason} ({what})" if what else self._reason
        latching.effects.entries.append(Entry(latching.now, key, action, self._who, reason, None, slice))


def _open(latching: Latching) -> list[Incident]:
    return [incident for case in latching.memory.cases.values() for incident in case.incidents.values()]
