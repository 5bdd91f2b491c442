"""Renders the templates. Every value is HTML-escaped, and its control characters are made visible."""

import re
from datetime import datetime
from functools import cache
from importlib.metadata import version
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup, escape

from monitor.config.audit_queues import audit_queues
from monitor.config.runbooks import is_link, runbook_for
from monitor.presentation import actions, phrases
from monitor.presentation import constraint_descriptions as words
from monitor.presentation import status_notes as notes
from monitor.presentation.audit_import_summary import NONE_WAITING
from monitor.presentation.example_post import first_post
from monitor.presentation.unconfirmed_enforcer_notes import RESTORING
from monitor.web import incident_timeline, view_model
from monitor.web.charts import axes, drawing, plots, tooltips_and_csv
from rules.core.quantities import show_duration, show_number
from rules.core.safe_text import plain
from rules.model.statuses_and_incidents import show_slice

_QUOTED = re.compile("`([^`]+)`")
_DATE = re.compile(r"\b\d{4}-\d\d-\d\d(?= \d\d:)")
_ISO_TIME = re.compile(r"\b(\d{4}-\d\d-\d\d)T(\d\d:\d\d:\d\d)Z")


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def static(name: str) -> str:
    return files(__package__).joinpath("static", name).read_text(encoding="utf-8")


def query(slice: dict[str, str] | None = None, **rest: object) -> str:
    """Build a query string such as `?slice=model=v2&last=1h`. Empty values in `rest` are left out."""
    pairs = [("slice", f"{field}={value}") for field, value in (slice or {}).items()]
    pairs += [(name, str(value)) for name, value in rest.items() if value]
    return f"?{urlencode(pairs)}" if pairs else ""


def _seconds(time: float | str) -> float:
    return datetime.fromisoformat(time).timestamp() if isinstance(time, str) else time


def _prose(text: str) -> Markup:
    """Convert one of guardband's messages to HTML, with backticks as `<code>` and ISO times made readable."""
    html = _ISO_TIME.sub(r"\1 \2 UTC", str(escape(plain(text))))
    return Markup(_QUOTED.sub(r"<code>\1</code>", _DATE.sub(r'<span class="date">\g<0></span>', html)))


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: plain(value) if type(value) is str else value,
    )
    environment.tests["link"] = is_link
    environment.filters |= {
        "number": show_number,
        "duration": lambda seconds: show_duration(max(seconds, 1)),
        "slice_text": show_slice,
        "seconds": _seconds,
        "moment": lambda time, *form: phrases.show_moment(_seconds(time), *form),
        "counted": phrases.counted,
        "prose": _prose,
        "applied": lambda value, function: function(value),
    }
    environment.globals |= {
        "version": version("guardband"),
        "static": lambda name: Markup(static(name)),
        "query": query,
        "words": words,
        "first_post": first_post,
        "actions": actions,
        "notes": notes,
        "phrases": phrases,
        "NONE_WAITING": NONE_WAITING,
        "RESTORING": RESTORING,
        "audit_queues": audit_queues,
        "runbook_for": runbook_for,
        "drawing": drawing,
        "readouts": tooltips_and_csv.readouts,
        "history": incident_timeline,
        "limit_applies": plots.limit_applies,
        "plots": plots.plots,
        "partner": plots.partner,
        "scale_for": axes.scale_for,
        "sparkline": plots.sparkline,
        "count_verdicts": view_model.count_verdicts,
        "of_finding": view_model.of_finding,
        "of_incident": view_model.of_incident,
    }
    return environment
