"""The text of notices. Each can be understood on its own, and its size is bounded whatever the data."""

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from alerting.notice import Event, Notice, digest
from monitor.config import Config
from monitor.config.action_settings import stopped_by
from monitor.config.runbooks import is_link, runbook_for
from monitor.config.severity_and_receivers import health_alert_severity, incident_severity
from monitor.model.alert_group import NO_SOURCE
from monitor.model.kill import Kill
from monitor.presentation.action_reasons import doubts_in
from monitor.presentation.actions import DONE
from monitor.presentation.notice_json_payload import incident_data
from monitor.presentation.phrases import counted, show_bounds
from rules.core.quantities import show_duration, show_number, show_time
from rules.core.safe_text import one_line
from rules.evaluation.violations_hidden_by_proxy import HIDDEN
from rules.model.actions_taken import Verb
from rules.model.proof_doubts import show_doubts
from rules.model.statuses_and_incidents import HealthAlert, Incident, json_time, show_slice

LISTED = 10
"""How many slices a summary names."""
MAX_TITLE = 1000
MAX_FACT = 600

# These go in the title, since a text message or a phone call carries nothing else.
_FLAGS = {Verb.KILL: " [switch ENGAGED]", Verb.APPROVAL_REQUESTED: " [kill NEEDS APPROVAL]"}
_PREFIXES = {
    "updated": "Update: ",
    "reminder": "Still open: ",
    "closed": "Resolved: ",
    "retrain": "Retrain: ",
}


def about_incidents(
    config: Config,
    key: str,
    number: int,
    event: Event,
    incidents: Sequence[Incident],
    now: float,
    total: int,
    kills: Sequence[Kill] = (),
    constraints: int = 1,
) -> Notice:
    """The notice about one incident, or a summary of several that starts with the worst.

    `total` is the number of incidents, including closed ones. `number` distinguishes the notices that share a
    `key`. `kills` are the kills that the incidents ask for. `constraints` is the number of constraints in the
    alert. If it is more than one, all the incidents are about one version.
    """
    incidents = worst_first(incidents)
    worst, count = incidents[0], (total if event == "closed" else len(incidents))
    shared = {k: v for k, v in worst.slice.items() if all(one.slice.get(k) == v for one in incidents)}
    runbook = runbook_for(config.constraint(worst.name), worst.slice, now, worst)
    links = {"Runbook": runbook} if runbook and is_link(runbook) else {}
    if config.external_url:
        links["Incident"] = f"{config.external_url}/incidents/{worst.key}"
    data = incident_data(incidents, now) | {"count": count, "url": links.get("Incident"), "runbook": runbook}
    if event == "retrain":
        data["events_url"] = f"{config.external_url or config.local_url()}/v1/incidents/{worst.key}/events"
    where = f" in {count:,} slices" if count > 1 else for_slice(worst.slice)
    lead = f"{worst.name} is violated{where}"
    ending = f"{worst.name}{where}"
    if constraints > 1:
        field = config.sources[worst.source].version if worst.source in config.sources else None
        where = for_slice({name: value for name, value in worst.slice.items() if name == field})
        lead = f"{constraints:,} constraints are violated{where}, worst {worst.name}"
        ending = f"{constraints:,} constraints{where}, last {worst.name}"
    if event == "closed":
        title, facts = f"{ending}: {worst.closed_why}", _ending(worst, now)
    else:
        title, facts = f"{lead}: {_figure(worst)}", _evidence(incidents)
        facts = _actions_taken(config, incidents, kills) | facts
        verbs = {action.verb for one in incidents for action in one.actions}
        title = one_line(title, MAX_TITLE - 350) + _cause_in_title(worst)  # with room for prefix and flags
        title += "".join(flag for verb, flag in _FLAGS.items() if verb in verbs)
        facts["Runbook"] = "" if "Runbook" in links else runbook or ""
    return _notice(
        id=digest(key, event, number),
        key=key,
        subject="incident",
        event=event,
        at=now,
        severity=incident_severity(worst.hard),
        name=worst.name,
        title=_PREFIXES.get(event, "") + title,
        facts=facts,
        links=links,
        # A notice about a shared group carries no slice, since the group's members change over time.
        slice=shared if key == worst.key or event == "retrain" else {},
        data=data,
    )


def worst_first(incidents: Sequence[Incident]) -> list[Incident]:
    """Hard incidents first, and then by their excess as a share of the limit, since units differ."""

    def badness(incident: Incident) -> tuple[bool, float]:
        scale = max(map(abs, incident.limit.sides.values()), default=0.0) or 1.0
        return incident.hard, incident.limit.excess(incident.estimate or 0) / scale

    return sorted(incidents, key=badness, reverse=True)


def lead_of(notice: Notice) -> str:
    """The key of the worst incident in a notice about incidents."""
    return str(notice.data["incidents"][0]["key"])


def with_causes(notice: Notice, incident: Incident) -> Notice:
    """Add the causes to a notice that was written before the search for its worst incident's causes."""
    title = notice.title
    for flag in reversed(_FLAGS.values()):
        title = title.removesuffix(flag)
    return replace(
        notice,
        title=title + _cause_in_title(incident) + notice.title[len(title) :],
        facts=_cause(incident) | notice.facts,
        data=notice.data | {"causes": incident.as_json()["causes"]},
    )


def still_engaged(notice: Notice, kills: Sequence[Kill]) -> Notice:
    """Add a note on the kills that stay engaged, so that a closed incident is not taken for a release."""
    note = "; ".join(DONE[Verb.KILL].format(kill.switch + for_slice(kill.slice)) for kill in kills)
    return replace(notice, facts={"Note": one_line(note, MAX_FACT)} | notice.facts) if note else notice


def with_ownership(notice: Notice, config: Config, constraints: Iterable[str]) -> Notice:
    """Add the constraints' `description` and `labels`. The data has only the labels that they all share."""
    names = set(constraints)
    rules = [rule for rule in config.constraints if rule.name in names]
    pairs = sorted({pair for rule in rules for pair in rule.labels.items()})
    shared = {name: value for name, value in pairs if all(rule.labels.get(name) == value for rule in rules)}
    description = next((rule.description for rule in rules if rule.name == notice.name), None)
    facts = {"Description": description, "Labels": ", ".join(f"{name}={value}" for name, value in pairs)}
    return replace(
        notice,
        facts=notice.facts | {label: one_line(text, MAX_FACT) for label, text in facts.items() if text},
        data=notice.data | {"description": description, "labels": shared},
    )


def about_health_alert(
    config: Config, health_alert: HealthAlert, number: int, event: Event, now: float
) -> Notice:
    facts = {"Affects": ", ".join(health_alert.constraints)} if health_alert.constraints else {}
    facts["Since"] = show_time(health_alert.at)
    if event != "closed" and health_alert.source != NO_SOURCE:
        facts["Done"] = "nothing; a health alert proves no violation, so it never kills or retrains"
    return _notice(
        id=digest(health_alert.key, event, number),
        key=health_alert.key,
        subject="trouble",
        event=event,
        at=now,
        severity=health_alert_severity(config, health_alert),
        name=f"guardband_{health_alert.cause}",
        title=_PREFIXES.get(event, "") + health_alert.message,
        facts=facts,
        links={"Status": config.external_url} if config.external_url else {},
        data={
            "cause": health_alert.cause,
            "source": health_alert.source,
            "since": show_time(health_alert.at),
        },
    )


def about_switch(kill: Kill, event: Event, who: str, reason: str, now: float) -> Notice:
    return _notice(
        id=digest(kill.key, event, now),
        key=kill.key,
        subject="switch",
        event=event,
        at=now,
        severity="critical" if event == "engaged" else "info",
        name=kill.switch,
        title=f"Switch {kill.switch} was {event}{for_slice(kill.slice)} by {who}",
        facts={"Reason": reason},
        slice=kill.slice,
        data={"switch": kill.switch, "who": who, "reason": reason},
    )


def about_test(key: str, now: float) -> Notice:
    title = "This is a test from `guardband check --send-test`. Nothing is wrong."
    return Notice(key, key, "test", "opened", now, "critical", "guardband_test", title)


def after_test(left_open: bool) -> str:
    return (
        "took a test alert; resolve it there once it has reached you" if left_open else "took a test notice"
    )


def _notice(title: str, facts: dict[str, str], **rest: Any) -> Notice:
    """A notice without its empty facts, and with every text escaped and cut to size."""
    lines = {label: one_line(text, MAX_FACT) for label, text in facts.items() if text}
    return Notice(title=one_line(title, MAX_TITLE), facts=lines, **rest)


def for_slice(slice: dict[str, str]) -> str:
    return f" for {_short_slice(slice)}" if slice else ""


def _short_slice(slice: dict[str, str]) -> str:
    return show_slice({name: one_line(value, 80) for name, value in slice.items()})


def _figure(incident: Incident) -> str:
    measure, limit = one_line(incident.measure, 200), incident.limit.show(incident.percent)
    if incident.estimate is None or not limit:
        return str(incident.details.get("summary", measure))
    return f"{measure} is {show_number(incident.estimate, incident.percent)}, and must be {limit}"


def _cause_in_title(incident: Incident) -> str:
    return f" (cause: {one_line(incident.cause.segment, 240)})" if incident.cause else ""


def _cause(incident: Incident) -> dict[str, str]:
    found, cause = incident.explanation, incident.cause
    return {"Cause": one_line(found.sentence(cause), MAX_FACT)} if found and cause else {}


def _evidence(incidents: Sequence[Incident]) -> dict[str, str]:
    worst, facts = incidents[0], {}
    if len(incidents) > 1:
        facts["Worst slice"] = _short_slice(worst.slice)
    facts |= _cause(worst)
    if proof := worst.proof:
        bounds = show_bounds(proof.lower, proof.upper, worst.percent, "between {} and {}", worst.limit)
        since = "" if proof.since is None else f" since {show_time(proof.since)}"
        facts["Proof"] = f"{bounds}, on {counted(proof.n, 'event')}{since}"
    if str(summary := worst.details.get("summary", "")) != _figure(worst):
        facts["Detail"] = str(summary)
    if doubts := show_doubts({doubt for one in incidents for doubt in one.doubts}):
        facts["Caution"] = doubts
    if proxy := worst.details.get(HIDDEN):
        facts["Proxy"] = f"{proxy} still holds, so it hides this violation"
    facts["Examples"] = ", ".join(one_line(example, 100) for example in worst.examples)
    facts["Opened"] = json_time(worst.opened_at) or ""
    facts["Incident"] = worst.key
    # The newest come first, so that an update names the slices that were added.
    if others := sorted(incidents[1:], key=lambda one: -(one.opened_at or 0))[: LISTED - 1]:
        more = f"and {len(incidents) - LISTED:,} more; " if len(incidents) > LISTED else ""
        facts["Also"] = "; ".join(
            _short_slice(one.slice) if one.name == worst.name else one.name + for_slice(one.slice)
            for one in others
        )
        facts["All of them"] = f"{more}see `guardband incidents`"
    return facts


def _ending(incident: Incident, now: float) -> dict[str, str]:
    lasted = (incident.closed_at or now) - (incident.opened_at or now)
    return {"Open for": show_duration(lasted), "Incident": incident.key}


def _actions_taken(config: Config, incidents: Sequence[Incident], kills: Sequence[Kill]) -> dict[str, str]:
    """What was done, and how to approve the first kill that waits.

    A switch may stop more than the incident's slice, so the text names the slice that the switch stops.
    """
    taken: dict[Verb, list[str]] = {verb: [] for verb in DONE}
    command = ""
    for incident in incidents:
        for verb, target in incident.actions:
            stops = verb in (Verb.KILL, Verb.APPROVAL_REQUESTED, Verb.DRY_RUN) and target in config.switches
            slice = stopped_by(config, target, incident.slice) if stops else {}
            if verb in DONE:
                taken[verb].append(DONE[verb].format(target + for_slice(slice)))
            if verb == Verb.APPROVAL_REQUESTED and not command:
                command = _approve_command(target, slice, kills)
    clauses = dict.fromkeys(clause for some in taken.values() for clause in some)
    # The incidents' own doubts are already listed under "Caution", so they are left out here.
    own = {doubt.message for incident in incidents for doubt in incident.doubts}
    reasons = (why for kill in kills if not kill.engaged for why in doubts_in(kill.reason))
    return {
        "Done": "; ".join(clauses) or "nothing but this notice",
        "It asks because": "; ".join(dict.fromkeys(why for why in reasons if why not in own)),
        "To approve": command,
    }


def _approve_command(switch: str, slice: dict[str, str], kills: Sequence[Kill]) -> str:
    options = "".join(f" --slice {shlex.quote(f'{field}={value}')}" for field, value in slice.items())
    # Name the kill: by the time someone reads this, it may have been declined and another may be waiting.
    if kill := next((kill for kill in kills if (kill.switch, kill.slice) == (switch, slice)), None):
        options += f" --kill {kill.key}"
    return f"guardband switch approve {switch}{options} --name YOU --reason WHY"
