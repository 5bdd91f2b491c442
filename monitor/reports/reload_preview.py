"""What reloading a running daemon with another file would do to its evidence, incidents and switches."""

import time
from collections import defaultdict

from monitor.config import Config
from monitor.config.reload_settings_snapshot import ConstraintSettings, ReloadSettings
from monitor.engine.join.kept.fields import KeptFields
from monitor.engine.rebuild.choose_usable_events import plan_rebuild
from monitor.policy.switch_name_history import updated
from monitor.presentation.commands import reload_effects
from monitor.presentation.commands.reload_effects import ReloadEffect
from monitor.presentation.status_notes import JsonObject
from rules.evaluation.edits.detect_renames import renamed
from rules.evaluation.incidents_after_rebuild import outlasting
from rules.model.evidence import Change, Proof
from rules.model.proof_doubts import Doubt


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
        new_name, its_incidents = new_names.get(name, name), incidents[name]
        if (new := edited.constraints.get(new_name)) is None:
            effects += reload_effects.of_removal(name, its_incidents)
        elif (new.source, new.identity) == (old.source, old.identity):
            lapsing = [one for one in its_incidents if new.terms != old.terms and _lapses(one, old, new)]
            effects += reload_effects.of_same_measure(name, old, new_name, new, its_incidents, lapsing)
        else:
            start = _start_of(config, name, outline, status)
            lasting = [one for one in its_incidents if _outlasts(config, name, old, one)]
            same_source = new.source == old.source
            effects += reload_effects.of_new_measure(name, start, same_source, its_incidents, lasting)
    for name in edited.constraints:
        if name not in running.constraints and name not in new_names.values():
            effects.append(reload_effects.of_addition(name, _start_of(config, name, outline, status)))
    history = updated(updated({}, running.switches), edited.switches)
    slices = {switch["name"]: switch["slices"] for switch in status.get("switches", [])}
    for name, switch in running.switches.items():
        engaged = [one["slice"] for one in slices.get(name, []) if one["state"] != "awaiting_approval"]
        messages = reload_effects.of_switch(name, switch, history[name].renamed_to or name, edited, engaged)
        effects += [ReloadEffect("switch", name, message) for message in messages]
    return effects


def _start_of(config: Config, name: str, outline: JsonObject, status: JsonObject) -> reload_effects.Start:
    """Whether a new or changed constraint would be rebuilt from the kept events."""
    rule = config.constraint(name)
    assert rule is not None
    schema, source = config.sources[rule.source], status["sources"].get(rule.source, {})
    fields = KeptFields(schema, config.constraints_on(rule.source))
    since, obstacle = plan_rebuild(rule, fields, outline.get("kept", {}).get(rule.source, {}), time.time())
    if not source.get("accepted"):
        return reload_effects.fresh_start(reload_effects.NO_EVENTS)
    if since is None or not source["kept"]["events"]:
        return reload_effects.fresh_start(obstacle or reload_effects.NONE_KEPT)
    return reload_effects.rebuilt_start(obstacle, kills=bool(rule.kill))


def _outlasts(config: Config, name: str, old: ConstraintSettings, incident: JsonObject) -> bool:
    """Whether the edit only adds a `by`, which leaves this incident's violation standing."""
    rule = config.constraint(name)
    wider = outlasting(rule, incident["slice"]) if rule and rule.source == old.source else None
    return wider is not None and wider.identity(config.sources[old.source]) == old.identity


def _lapses(incident: JsonObject, old: ConstraintSettings, new: ConstraintSettings) -> bool:
    """Whether the incident came from an earlier edit, and its proof fails under the new settings."""
    proof = incident["proof"] and Proof(**incident["proof"] | {"since": None})
    edited = any(doubt["reason"] == Doubt.EDIT.value for doubt in incident["doubts"])
    return edited and not new.terms.accepts(Change(0, "worse", 0.0, incident["estimate"], proof), old.terms)
