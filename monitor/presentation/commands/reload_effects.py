"""What reloading an edited file would do to evidence, incidents and switches, in sentences."""

from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from monitor.config.reload_settings_snapshot import ConstraintSettings, ReloadSettings, SwitchSettings
from monitor.presentation.phrases import first_few
from monitor.presentation.status_notes import JsonObject
from rules.model.actions_taken import Action
from rules.model.statuses_and_incidents import show_slice

NO_EVENTS = "its source has had no events"
NONE_KEPT = "no events are kept"
LISTED = 5  # incidents or slices that one sentence names
_some = partial(first_few, most=LISTED, separator=" and ")


class ReloadEffect(NamedTuple):
    on: Literal["evidence", "incidents", "switch"]
    name: str
    """The constraint or the switch."""
    message: str


class Start(NamedTuple):
    """How a new or changed constraint would start."""

    rebuilt: bool
    clause: str


def fresh_start(why: str) -> Start:
    return Start(False, f"it starts afresh, since {why}")


def rebuilt_start(obstacle: str, kills: bool) -> Start:
    how = "it is rebuilt from the kept events" + (f", though {obstacle}" if obstacle else "")
    kill = ", and its kill waits for approval" if kills else ""
    return Start(True, f"{how}; a violation that they prove pages{kill}")


def of_addition(name: str, start: Start) -> ReloadEffect:
    return ReloadEffect("evidence", name, f"{name} is new, so {start.clause}")


def of_removal(name: str, incidents: list[JsonObject]) -> Iterator[ReloadEffect]:
    yield ReloadEffect("evidence", name, f"{name} is removed, so its evidence is discarded")
    yield from _on_incidents(name, incidents, "would close", closing=True)


def of_new_measure(
    name: str, start: Start, same_source: bool, incidents: list[JsonObject], lasting: list[JsonObject]
) -> Iterator[ReloadEffect]:
    """The effects of an edit that changes what a constraint measures.

    `lasting` are the incidents that remain violations, because the edit only adds a field to `by`.
    """
    yield ReloadEffect("evidence", name, f"{name} measures something else, so {start.clause}")
    outcome = "would stay open, and pass to the first finer slice that has a proof"
    yield from _on_incidents(name, lasting, outcome)
    others = [one for one in incidents if one not in lasting]
    if start.rebuilt and same_source:
        outcome = "would stay open if the kept events prove the violation anew, and otherwise close"
        yield from _on_incidents(name, others, outcome)
    else:
        yield from _on_incidents(name, others, "would close", closing=True)


def of_same_measure(
    name: str,
    old: ConstraintSettings,
    new_name: str,
    new: ConstraintSettings,
    incidents: list[JsonObject],
    lapsing: list[JsonObject],
) -> Iterator[ReloadEffect]:
    """The effects of an edit that leaves a constraint's measure, and so its evidence, unchanged.

    `lapsing` are the incidents that an earlier edit caused, and whose proofs fail under the new settings.
    """
    if new_name != name:
        yield ReloadEffect("evidence", name, f"{name} is renamed to {new_name}, and keeps its evidence")
        yield from _on_incidents(name, incidents, f"would close, and open again under {new_name}")
    if new.terms != old.terms:
        limit = new.terms.limit
        what = "its new settings" if limit == old.terms.limit else f"its new limit ({limit.show()})"
        asks = "; a proof that only this edit makes from it waits for approval" if new.arming else ""
        yield ReloadEffect("evidence", name, f"{name} keeps its evidence, which is judged by {what}{asks}")
        incidents = [one for one in incidents if one not in lapsing]
        yield from _on_incidents(name, lapsing, "came from an earlier edit, and would close", closing=True)
        yield from _on_incidents(name, incidents, "would stay open until a recovery is shown")
    if new.arming != old.arming:
        if new.arming is None or new.arming.mode == "dry_run":
            outcome = "would no longer ask for a kill"
        else:
            outcome = f"would ask for approval of switch {new.arming.switch}, unless it is engaged already"
            outcome += ", and engage it if new events prove the violation" * (new.arming.mode == "automatic")
        yield from _on_incidents(name, incidents, outcome)


def of_switch(
    name: str, old: SwitchSettings, new_name: str, edited: ReloadSettings, engaged: list[dict[str, str]]
) -> Iterator[str]:
    stopped = _some([show_slice(slice) or "everything" for slice in engaged])
    stays = f"; it stays engaged for {stopped}" if engaged else ""
    if (new := edited.switches.get(new_name)) is None:
        yield f"switch {name} is removed{stays}; once nothing is engaged, a gateway that asks it gets 404"
        return
    if new_name != name:
        yield f"switch {name} becomes {new_name}, and answers under both names{stays}"
    if new.mode != old.mode:
        yield f"switch {new_name} goes from `{old.mode}` to `{new.mode}`{stays}"
    if new.by != old.by:
        yield (
            f"switch {new_name} goes from `by: [{', '.join(old.by)}]` to `by: [{', '.join(new.by)}]`{stays}; "
            "a gateway that sends the old fields is refused whatever may be engaged, and allowed the rest"
        )
    if engaged and (added := [receiver for receiver in new.enforce if receiver not in old.enforce]):
        yield f"switch {new_name} is engaged for {stopped}, which {', '.join(added)} would now enforce"
    if engaged and (removed := [receiver for receiver in old.enforce if receiver not in new.enforce]):
        yield f"switch {new_name} is engaged for {stopped}, and {', '.join(removed)} leaves `enforce`"


def _on_incidents(
    name: str, incidents: list[JsonObject], outcome: str, closing: bool = False
) -> Iterator[ReloadEffect]:
    if not incidents:
        return
    listed = _some([f"{one['key']} ({show_slice(one['slice']) or 'all events'})" for one in incidents])
    message = f"{name}: the open incident{'s' * (len(incidents) > 1)} {listed} {outcome}"
    verbs = {Action.parse(action).verb for one in incidents for action in one["actions"]}
    if closing and "approval_requested" in verbs:
        message += "; the kill that waits for approval lapses, unless another incident asks for it"
    if closing and "kill" in verbs:
        message += "; what is engaged stays engaged"
    yield ReloadEffect("incidents", name, message)
