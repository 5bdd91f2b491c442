"""Checks a constraint's `runbook`, and fills in its placeholders."""

import re
from collections.abc import Iterator
from urllib.parse import quote

from alerting.template import fill_text, placeholders
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import Incident, json_time
from rules.spec.settings_base import unknown
from rules.spec.source_schema import Schema

_NAMES = ("constraint", "source", "slice", "key", "since", "until")


def is_link(runbook: str) -> bool:
    """Whether a runbook is a URL. Any other runbook is shown as text.

    A service may reject a whole notice if one of its links is not a valid URL.
    """
    return bool(re.fullmatch(r"https?://\S+", runbook))


def runbook_for(
    rule: Constraint | None, slice: dict[str, str], now: float | None, incident: Incident | None = None
) -> str | None:
    """The constraint's runbook with its placeholders filled in, or None if it has none.

    In a link, each value is URL-encoded. Without an incident, `key` and `since` are empty.
    """
    if rule is None or not rule.runbook:
        return None
    values = {"constraint": rule.name, "source": rule.source, "slice": slice, "until": json_time(now)}
    if incident:
        since = incident.proof.since if incident.proof else incident.opened_at
        until = now if incident.closed_at is None else incident.closed_at
        values |= {"key": incident.key, "since": json_time(since), "until": json_time(until)}
    try:
        link = fill_text(rule.runbook, values, lambda text: quote(text, safe="", errors="replace"))
    except ValueError:  # text with braces of its own, such as a command; `check` refuses them in a link
        return rule.runbook
    return link if is_link(link) else fill_text(rule.runbook, values)


def runbook_problems(rule: Constraint, source: Schema) -> Iterator[str]:
    if not (rule.runbook or "").startswith(("http://", "https://")):
        return
    try:
        found = list(placeholders(rule.runbook))
    except ValueError as error:
        yield str(error)
        return
    for name, key in found:
        if name not in _NAMES:
            yield f"a runbook cannot use {name!r}; choose from {', '.join(_NAMES)}"
        elif name == "slice" and key and key not in (fields := rule.slice_names(source)):
            yield unknown("slice field", key, fields)
