"""What reloading a running daemon with another file would do to its evidence, incidents and switches."""

import time
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Literal, NamedTuple

from monitor.config import Config
from monitor.config.reload_settings import ConstraintSettings, ReloadSettings, SwitchSettings
from monitor.engine.join.kept.fields import KeptFields
from monitor.engine.rebuild.plan import plan_rebuild
from monitor.policy.switch_history import updated
from monitor.presentation.phrases import first_few
from monitor.presentation.status_notes import JsonObject
from rules.evaluation.edits.rebuilt_incidents import outlasting
from rules.evaluation.edits.renames import renamed
from rules.model.actions import Action
from rules.model.evidence import Change, Proof
from rules.model.proof_doubts import Doubt
from rules.model.verdicts import show_slice

LISTED = 5  # incidents or slices that one sentence names
_some = partial(first_few, most=LISTED, separator=" and ")


class ReloadEffect(NamedTuple):
    on: Literal["evidence", "incidents", "switch"]
    name: str
    """The constraint or the switch."""
    message: str


def preview(outline: JsonObject, config: Config, status: JsonObject) -> list[ReloadEffect]:
    """`outline` and `status` are the daemon's answers to GET /v1/outline and /v1/status."""
    running, edited = ReloadSettings.model_validate(outline), ReloadSettings.of(config)
    incidents: dict[str, list[JsonObject]] = defaultdict(list)
    for incident in status["incidents"]:
        if incident["closed_why"] is None:
            incidents[incident["name"]].append(incident)
    measured = ({n: (c.source, c.identity) for n, c in o.constraints.items()} for o in (running, edited))
    new_names = renamed(*measured)
    effects: list[ReloadEffect] = []
    for name, old in running.constraints.items():
        if new := edited.constraints.get(new_name := new_names.get(name, name)):
            if (new.source, new.identity) == (old.source, old.identity):
                effects += _on_same_measure(name, old, new_name, new, incidents[name])
                continue
            rebuilt, how = _start_of(config, name, outline, status)
            effects.append(ReloadEffect("evidence", name, f"{name} measures something else, so {how}"))
            if lasting := [one for one in incidents[name] if _outlasts(config, name, old, one)]:
                outcome = "would stay open, and pass to the first finer slice that has a proof"
                effects += _on_incidents(name, lasting, outcome)
                incidents[name] = [one for one in incidents[name] if one not in lasting]
            if rebuilt and new.source == old.source:
                outcome = "would stay open if the kept events prove the violation anew, and otherwise close"
                effects += _on_incidents(name, incidents[name], outcome)
                continue
        else:
            effects.append(ReloadEffect("evidence", name, f"{name} is removed, so its evidence is discarded"))
        effects += _on_incidents(name, incidents[name], "would close", closing=True)
    for name in edited.constraints:
        if name not in running.constraints and name not in new_names.values():
            how = _start_of(config, name, outline, status)[1]
            effects.append(ReloadEffect("evidence", name, f"{name} is new, so {how}"))
    history = updated(updated({}, running.switches), edited.switches)
    slices = {switch["name"]: switch["slices"] for switch in status.get("switches", [])}
    for name, switch in running.switches.items():
        engaged = [one["slice"] for one in slices.get(name, []) if one["state"] != "awaiting_approval"]
        messages = _on_switch(name, switch, history[name].renamed_to or name, edited, engaged)
        effects += [ReloadEffect("switch", name, message) for message in messages]
    return effects


def _start_of(config: Config, name: str, outline: JsonObject, status: JsonObject) -> tuple[bool, str]:
    """Whether a new or changed constraint would be rebuilt, and a clause that says how it would start."""
    rule = config.constraint(name)
    assert rule is not None
    schema, source = config.sources[rule.source], status["sources"].get(rule.source, {})
    fields = KeptFields(schema, config.constraints_on(rule.source))
    since, obstacle = plan_rebuild(rule, fields, outline.get("kept", {}).get(rule.source, {}), time.time())
    if not source.get("accepted"):
        return False, "it starts afresh, since its source has had no events"
    if since is None or not source["kept"]["events"]:
        return False, f"it starts afresh, since {obstacle or 'no events are kept'}"
    how = "it is rebuilt from the kept events" + (f", though {obstacle}" if obstacle else "")
    kill = ", and its kill waits for approval" if rule.kill else ""
    return True, f"{how}; a violation that they prove pages{kill}"


def _outlasts(config: Config, name: str, old: ConstraintSettings, incident: JsonObject) -> bool:
    """Whether the edit only adds a `by`, which leaves this incident's violation standing."""
    rule = config.constraint(name)
    wider = outlasting(rule, incident["slice"]) if rule and rule.source == old.source else None
    return wider is not None and wider.identity(config.sources[old.source]) == old.identity


def _on_same_measure(
    name: str, old: ConstraintSettings, new_name: str, new: ConstraintSettings, incidents: list[JsonObject]
) -> Iterator[ReloadEffect]:
    if new_name != name:
        yield ReloadEffect("evidence", name, f"{name} is renamed to {new_name}, and keeps its evidence")
        yield from _on_incidents(name, incidents, f"would close, and open again under {new_name}")
    if new.terms != old.terms:
        limit = new.terms.limit
        what = "its new settings" if limit == old.terms.limit else f"its new limit ({limit.show()})"
        asks = "; a proof that only this edit makes from it waits for approval" if new.arming else ""
        yield ReloadEffect("evidence", name, f"{name} keeps its evidence, which is judged by {what}{asks}")
        lapsing = [one for one in incidents if _lapses(one, old, new)]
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


def _lapses(incident: JsonObject, old: ConstraintSettings, new: ConstraintSettings) -> bool:
    proof = incident["proof"] and Proof(**incident["proof"] | {"since": None})
    edited = any(doubt["reason"] == Doubt.EDIT.value for doubt in incident["doubts"])
    return edited and not new.terms.accepts(Change(0, "worse", 0.0, incident["estimate"], proof), old.terms)


def _on_switch(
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
