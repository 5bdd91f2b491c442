"""Notices, written for someone who was asleep a minute ago. Whatever users' data holds, they stay small."""

import shlex
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import orjson

from alerting.notice import Event, Notice, digest
from monitor.config.acting import stopped_by
from monitor.config.runbooks import is_link, runbook_for
from monitor.config.severity import health_alert_severity, incident_severity
from monitor.model.alert_group import NO_SOURCE
from monitor.model.kill import Kill
from monitor.presentation.phrases import show_bounds
from rules.core.quantities import show_duration, show_number, show_time
from rules.core.text import one_line
from rules.evaluation.proxy_link import HIDDEN
from rules.model.actions import Verb
from rules.model.details import online_multiplier_of
from rules.model.doubts import show_doubts
from rules.model.verdicts import HealthAlert, Incident, json_time, show_slice

if TYPE_CHECKING:
    from monitor.config import Config

LISTED = 10
"""Slices that a summary names."""
MAX_LISTING = 24_000
"""Bytes of incidents in a request's data."""
MAX_DETAILS = 4000
MAX_TITLE = 1000
MAX_FACT = 600

_DONE = {
    Verb.KILL: "switch {} is ENGAGED, and stays so until a person releases it",
    Verb.APPROVAL_REQUESTED: "switch {} NEEDS APPROVAL; nothing is stopped yet",
    Verb.DRY_RUN: "switch {} would have been engaged, but is a dry run",
    Verb.WITHHELD: "switch {} was not engaged, because the overflow is no slice that can be stopped",
    Verb.RETRAIN: "retraining was requested from {}",
    Verb.COOLDOWN: "retraining waits for the cooldown of {}",
}
# A text message or a phone call gives only the title.
_FLAGS = {Verb.KILL: " [switch ENGAGED]", Verb.APPROVAL_REQUESTED: " [kill NEEDS APPROVAL]"}
_LEADS = {"updated": "Update: ", "reminder": "Still open: ", "closed": "Resolved: ", "retrain": "Retrain: "}


def about_incidents(
    config: "Config",
    key: str,
    number: int,
    event: Event,
    incidents: Sequence[Incident],
    now: float,
    total: int,
    kills: Sequence[Kill] = (),
) -> Notice:
    """One incident, or a summary of many that leads with the worst. `total` counts closed ones too.

    `kills` are those that the incidents ask for.
    """
    incidents = sorted(incidents, key=lambda one: -one.limit.excess(one.estimate or 0))
    worst, many = incidents[0], (total if event == "closed" else len(incidents))
    shared = {k: v for k, v in worst.slice.items() if all(one.slice.get(k) == v for one in incidents)}
    runbook = runbook_for(config.constraint(worst.name), worst.slice, now, worst)
    links = {"Runbook": runbook} if runbook and is_link(runbook) else {}
    if config.external_url:
        links["Incident"] = f"{config.external_url}/incidents/{worst.key}"
    where = f" in {many:,} slices" if many > 1 else for_slice(worst.slice)
    if event == "closed":
        title, facts = f"{worst.name}{where}: {worst.closed_why}", _ending(worst, now)
    else:
        title, facts = f"{worst.name} is violated{where}: {_figure(worst)}", _evidence(incidents)
        facts = _done(config, incidents, kills) | facts
        verbs = {action.verb for one in incidents for action in one.actions}
        title = one_line(title, MAX_TITLE - 100)  # with room for the lead and the flags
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
        title=_LEADS.get(event, "") + title,
        facts=facts,
        links=links,
        # A group's members change, so it is of no one slice.
        slice=shared if key == worst.key or event == "retrain" else {},
        data=_data(incidents, now) | {"count": many, "url": links.get("Incident"), "runbook": runbook},
    )


def still_engaged(notice: Notice, kills: Sequence[Kill]) -> Notice:
    """An incident's end must not pass for the end of its kill."""
    note = "; ".join(_DONE[Verb.KILL].format(kill.switch + for_slice(kill.slice)) for kill in kills)
    return replace(notice, facts={"Note": one_line(note, MAX_FACT)} | notice.facts) if note else notice


def about_health_alert(
    config: "Config", health_alert: HealthAlert, number: int, event: Event, now: float
) -> Notice:
    facts = {"Affects": ", ".join(health_alert.constraints)} if health_alert.constraints else {}
    facts["Since"] = show_time(health_alert.at)
    if event != "closed" and health_alert.source != NO_SOURCE:
        facts["Done"] = "nothing; this is no proof of a violation, so it never kills or retrains"
    return _notice(
        id=digest(health_alert.key, event, number),
        key=health_alert.key,
        subject="trouble",
        event=event,
        at=now,
        severity=health_alert_severity(config, health_alert),
        name=f"guardband_{health_alert.cause}",
        title=_LEADS.get(event, "") + health_alert.message,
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


def _notice(title: str, facts: dict[str, str], **rest: Any) -> Notice:
    lines = {label: one_line(text, MAX_FACT) for label, text in facts.items() if text}
    return Notice(title=one_line(title, MAX_TITLE), facts=lines, **rest)


def for_slice(slice: dict[str, str]) -> str:
    return f" for {_short(slice)}" if slice else ""


def _short(slice: dict[str, str]) -> str:
    return show_slice({name: one_line(value, 80) for name, value in slice.items()})


def _figure(incident: Incident) -> str:
    measure, limit = one_line(incident.measure, 200), incident.limit.show(incident.percent)
    if incident.estimate is None or not limit:
        return str(incident.details.get("summary", measure))
    return f"{measure} is {show_number(incident.estimate, incident.percent)}, and must be {limit}"


def _evidence(incidents: Sequence[Incident]) -> dict[str, str]:
    worst, facts = incidents[0], {}
    if len(incidents) > 1:
        facts["Worst slice"] = _short(worst.slice)
    if proof := worst.proof:
        bounds = show_bounds(proof.lower, proof.upper, worst.percent, both="between {} and {}")
        since = "" if proof.since is None else f" since {show_time(proof.since)}"
        facts["Proof"] = f"{bounds}, on {proof.n:,} events{since}"
    if str(summary := worst.details.get("summary", "")) != _figure(worst):
        facts["Detail"] = str(summary)
    if doubts := show_doubts({doubt for one in incidents for doubt in one.doubts}):
        facts["Caution"] = doubts
    if proxy := worst.details.get(HIDDEN):
        facts["Proxy"] = f"{proxy} still holds, so it hides this violation"
    facts["Examples"] = ", ".join(one_line(example, 100) for example in worst.examples)
    facts["Opened"] = json_time(worst.opened_at) or ""
    facts["Incident"] = worst.key
    # The newest come first, so that an update names those who joined.
    if others := sorted(incidents[1:], key=lambda one: -(one.opened_at or 0))[: LISTED - 1]:
        more = f"and {len(incidents) - LISTED:,} more; " if len(incidents) > LISTED else ""
        facts["Also"] = "; ".join(_short(one.slice) for one in others)
        facts["All of them"] = f"{more}see `guardband incidents`"
    return facts


def _ending(incident: Incident, now: float) -> dict[str, str]:
    lasted = (incident.closed_at or now) - (incident.opened_at or now)
    return {"Open for": show_duration(lasted), "Incident": incident.key}


def _done(config: "Config", incidents: Sequence[Incident], kills: Sequence[Kill]) -> dict[str, str]:
    """What was done, the gravest first. A switch may stop more than the slice, so it says what it stops."""
    said: dict[tuple[str, str], None] = {}
    command = ""
    for one in incidents:
        for verb, name in one.actions:
            stops = verb in (Verb.KILL, Verb.APPROVAL_REQUESTED, Verb.DRY_RUN) and name in config.switches
            slice = stopped_by(config, name, one.slice) if stops else {}
            said[verb, name + for_slice(slice)] = None
            if verb == Verb.APPROVAL_REQUESTED and not command:
                options = "".join(f" --slice {shlex.quote(f'{key}={value}')}" for key, value in slice.items())
                # Someone may read this notice when the kill has been declined, and another is waiting.
                options += next(
                    (f" --kill {kill.key}" for kill in kills if (kill.switch, kill.slice) == (name, slice)),
                    "",
                )
                command = f"guardband switch approve {name}{options} --name YOU --reason WHY"
    done = [words.format(what) for verb, words in _DONE.items() for did, what in said if did == verb]
    return {"Done": "; ".join(done) or "nothing but this notice", "To approve": command}


def _data(incidents: Sequence[Incident], now: float) -> dict[str, Any]:
    """The worst incident in full, and as many of all as fit."""
    worst, listed, size = incidents[0].as_json(), [], 0
    for one in incidents:
        entry = {"key": one.key, "constraint": one.name, "slice": one.slice, "estimate": one.estimate}
        listed.append(entry | {"multiplier": online_multiplier_of(one.details)})
        if (size := size + _size(listed[-1])) > MAX_LISTING:
            break
    multipliers: dict[str, float] = {}
    for one in incidents:
        if (multiplier := online_multiplier_of(one.details)) is not None:
            multipliers[one.name] = max(multiplier, multipliers.get(one.name, 0.0))
    starts = [one.proof.since if one.proof else one.opened_at for one in incidents]
    copied = ("source", "estimate", "limit", "proof", "doubts", "examples", "actions")
    return {name: worst[name] for name in copied} | {
        "constraint": worst["name"],
        "since": json_time(min((start for start in starts if start is not None), default=None)),
        "until": show_time(now),
        "details": worst["details"] if _size(worst["details"]) <= MAX_DETAILS else {"cut": True},
        "multipliers": multipliers,
        "incidents": listed,
    }


def _size(value: Any) -> int:
    return len(orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY))
