"""Rules, their assumptions and what was done, in plain words. Nothing here reads a secret."""

import json
import shlex
import time
from collections.abc import Iterator
from datetime import datetime
from zoneinfo import ZoneInfo

from monitor.config import Config
from monitor.presentation.phrases import show_bounds
from monitor.presentation.status_notes import Record
from rules.core.quantities import show_duration, show_number
from rules.evaluation.proxy_link import HIDDEN, HIDES
from rules.model.actions import Action
from rules.model.constraint import Bounded, Constraint
from rules.spec.schema import EPOCH_UNITS, Schema

VERDICTS = {"violated": "Violated", "no_data": "No data", "undecided": "Undecided", "holds": "Holds"}

ACTIONS = {
    "notify": "Notify {}",
    "kill": "Engage switch {}",
    "approval_requested": "Ask for approval to engage {}",
    "dry_run": "Dry run of switch {}",
    "withheld": "Leave switch {} alone, since the overflow cannot be stopped",
    "retrain": "Ask {} to retrain",
    "cooldown": "Ask {} to retrain once its cooldown ends",
}

ENTRIES = {
    "approval_requested": "asked for approval to engage",
    "approved": "approved and engaged",
    "withdrawn": "withdrew the request to engage",
    "declined": "declined to engage",
    "dry_run": "would have engaged",
    "withheld": "did not engage",
    "cooldown": "put off retraining",
    "resolved": "resolved the incident",
    "silenced": "silenced notices",
    "unsilenced": "ended a silence",
    "resent": "queued notices again",
}

_SAMPLING = {
    "random": "neither which events get a label, nor when, depends on the event or its outcome",
    "outcome": "an event's outcome is known once {} has passed",
    "weighted": "each label comes with its true chance of having been chosen",
    "audit": "labellers answer the audits that guardband draws, whatever the outcome",
}

# Details that the pages show in a place of their own.
_PLACED = {"summary", "incident", "stale", "needs", "groups", "pair", "terms", "side"}
_PLACED |= {"blind", "not_judged"}
_PLACED |= {"first_at", "runs_out_at", "runs_out_in", HIDDEN, HIDES}
# Those that are in the unit of the estimate.
_LIKE_ESTIMATE = {
    "answered_estimate",
    "proxy",
    "truth",
    "excess",
    "mean_absolute_difference",
    "smallest_provable",
}


def action(text: str) -> str:
    verb, name = Action.parse(text)
    return ACTIONS.get(verb, f"{verb} {{}}").format(name)


def terms(config: Config, rule: Constraint, timed: bool = True) -> dict[str, str]:
    """What a constraint says. In a replay that is not `timed`, its window does not apply."""
    source = config.sources[rule.source]
    said = {
        "Measures": rule.measure(),
        "Limit": rule.limit.show(rule.in_percent(source)),
        "Source": rule.source,
        "Where": str(rule.where or ""),
        "Slices by": ", ".join(rule.slice_fields(source)),
        "Window": _window(rule, source) if timed else "all of the input",
        "Severity": "hard" if rule.hard else f"soft, with weight {rule.weight:g}",
    }
    if isinstance(rule, Bounded):
        said |= {
            "False alarms": f"at most {rule.false_alarm}",
            "Unit": rule.unit or "",
            "Shortest span": show_duration(rule.min_span) if rule.min_span else "",
        }
    said |= {
        "Proxy": rule.proxy or "",
        "Notifies": ", ".join(rule.notify),
        "Retrains": rule.retrain or "",
        "Kills": f"{rule.kill} ({config.switches[rule.kill].mode})" if rule.kill else "",
    }
    return {term: text for term, text in said.items() if text}


def assumptions(config: Config, rule: Constraint) -> Iterator[str]:
    """What must be so for a constraint's verdicts to mean what they say."""
    source = config.sources[rule.source]
    yield from rule.assumptions()
    if source.truth and rule.needs_truth(source):
        sampling = source.truth.sampling
        yield f"Sampling is {sampling}: {_SAMPLING[sampling].format(show_duration(source.truth.within))}."


def first_post(config: Config, name: str, address: str) -> list[str]:
    """The lines of a command that tries an event with a source's own fields.

    It is a dry run, since any made-up event could change a verdict.
    """
    source = config.sources[name]
    event: Record = dict.fromkeys(source.id, "1")
    for key, field in source.fields.items():
        number = field.range[0] if field.range else 1
        event[field.from_ or key] = {"text": "example", "bool": False, "number": number}[field.type]
    if source.step:
        event[source.step] = 1
    if source.time:
        event[source.time] = _time_as(source, time.time())
    token = ['  -H "Authorization: Bearer $TOKEN" \\'] if config.tokens else []
    return [
        f"curl {shlex.quote(f'{address}/v1/sources/{name}/events?dry_run=true')} \\",
        *token,
        f"  -H 'Content-Type: application/json' -d {shlex.quote(json.dumps(event))}",
    ]


def _time_as(source: Schema, now: float) -> str | int:
    if source.time_format in EPOCH_UNITS:
        return round(now * EPOCH_UNITS[source.time_format])
    local = datetime.fromtimestamp(int(now), ZoneInfo(source.timezone))
    return local.strftime(source.time_format) if source.time_format else local.isoformat()


def other_details(details: Record, percent: bool = False, lead: str = "") -> Iterator[tuple[str, str]]:
    """The rest of what a kind says of a series, whichever kind it is."""
    for key, value in details.items():
        term = f"{lead} {key}".replace("_", " ").strip().capitalize().removesuffix(" value")
        if key in _PLACED or value is None or value == []:
            continue
        in_percent = percent and key in _LIKE_ESTIMATE
        if isinstance(value, dict) and value.keys() == {"estimate", "lower", "upper"}:
            bounds = show_bounds(value["lower"], value["upper"], in_percent) or "no bounds"
            yield term, f"{show_number(value['estimate'], in_percent)} ({bounds})"
        elif isinstance(value, dict):
            yield from other_details(value, lead=term)
        elif isinstance(value, bool):
            yield term, "yes" if value else "no"
        elif isinstance(value, int | float):
            yield term, show_number(value, in_percent)
        else:
            yield term, ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def _window(rule: Constraint, source: Schema) -> str:
    usual, longest = rule.reach(source), rule.longest_reach(source)
    further = f", or up to {show_duration(longest)} with little traffic" if longest > usual else ""
    return show_duration(usual) + further
