"""A constraint's settings, assumptions and details, as the pages describe them. Nothing here is secret."""

from collections.abc import Iterator

from monitor.config import Config
from monitor.presentation.phrases import show_bounds
from monitor.presentation.status_notes import JsonObject
from rules.core.quantities import show_duration, show_number
from rules.evaluation.violations_hidden_by_proxy import HIDDEN, HIDES
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema

VERDICTS = {"violated": "Violated", "no_data": "No data", "undecided": "Undecided", "holds": "Holds"}

_SAMPLING = {
    "random": "whether and when an event is labelled does not depend on the event or its outcome",
    "outcome": "an event's outcome is known once {} has passed",
    "weighted": "each label comes with its true chance of having been chosen",
    "audit": "labellers answer the audits that guardband draws, whatever the outcome",
}

# Details that the pages show elsewhere, and so leave out of the general list.
_SHOWN_ELSEWHERE = {"summary", "incident", "stale", "needs", "groups", "pair", "side"}
_SHOWN_ELSEWHERE |= {"blind", "not_judged", "distribution", "gained"}
_SHOWN_ELSEWHERE |= {"first_at", "runs_out_at", "runs_out_in", HIDDEN, HIDES}
# Details that have the same unit as the estimate.
_LIKE_ESTIMATE = {
    "answered_estimate",
    "proxy",
    "truth",
    "excess",
    "mean_absolute_difference",
    "smallest_provable",
}


def terms(config: Config, rule: Constraint, timed: bool = True) -> dict[str, str]:
    """A constraint's settings by label. In a replay that is not `timed`, its window does not apply."""
    source = config.source_of(rule)
    settings = {
        "Measures": rule.measure(),
        "Limit": rule.limit.show(rule.in_percent(source)) or rule.requirement(source),
        "Source": rule.source,
        "Where": str(rule.where or ""),
        "Slices by": ", ".join(rule.slice_names(source)),
        "Window": _window(rule, source) if timed else "all of the input",
        "Severity": "hard" if rule.hard else f"soft, with weight {rule.weight:g}",
    }
    if isinstance(rule, Bounded):
        settings |= {
            "False alarms": f"at most {rule.false_alarm}",
            "Unit": rule.unit or "",
            "Shortest span": show_duration(rule.min_span) if rule.min_span else "",
        }
    settings |= {
        "Proxy": rule.proxy or "",
        "Notifies": ", ".join(rule.notify),
        "Retrains": rule.retrain or "",
        "Kills": f"{rule.kill} ({config.switches[rule.kill].mode})" if rule.kill else "",
    }
    return {term: text for term, text in settings.items() if text}


def assumptions(config: Config, rule: Constraint) -> Iterator[str]:
    """The assumptions on which a constraint's verdicts rest."""
    source = config.source_of(rule)
    yield from rule.assumptions()
    if source.truth and rule.needs_truth(source):
        sampling = source.truth.sampling
        yield f"Sampling is {sampling}: {_SAMPLING[sampling].format(show_duration(source.truth.within))}."


def other_details(details: JsonObject, percent: bool = False, prefix: str = "") -> Iterator[tuple[str, str]]:
    """A label and a text for each detail that is not shown elsewhere. Nested keys follow `prefix`."""
    for key, value in details.items():
        term = f"{prefix} {key}".replace("_", " ").strip().capitalize().removesuffix(" value")
        if key in _SHOWN_ELSEWHERE or value is None or value == [] or _is_table(value):
            continue
        in_percent = percent and key in _LIKE_ESTIMATE
        if isinstance(value, dict) and value.keys() == {"estimate", "lower", "upper"}:
            bounds = show_bounds(value["lower"], value["upper"], in_percent) or "no bounds"
            yield term, f"{show_number(value['estimate'], in_percent)} ({bounds})"
        elif isinstance(value, dict):
            yield from other_details(value, prefix=term)
        elif isinstance(value, bool):
            yield term, "yes" if value else "no"
        elif isinstance(value, int | float):
            yield term, show_number(value, in_percent)
        else:
            yield term, ", ".join(map(str, value)) if isinstance(value, list) else str(value)


def detail_tables(details: JsonObject) -> Iterator[tuple[list[str], list[list[object]]]]:
    """The headings and the rows of each detail that is a list of records, each a `name` and some figures."""
    for key, records in details.items():
        if _is_table(records):
            figures = [name for name in records[0] if name != "name"]
            headings = [name.replace("_", " ").capitalize() for name in (key.removesuffix("s"), *figures)]
            yield headings, [[record[name] for name in ("name", *figures)] for record in records]


def _is_table(detail: object) -> bool:
    return isinstance(detail, list) and bool(detail) and isinstance(detail[0], dict)


def _window(rule: Constraint, source: Schema) -> str:
    usual, longest = rule.reach(source), rule.longest_reach(source)
    further = f", or up to {show_duration(longest)} with little traffic" if longest > usual else ""
    return show_duration(usual) + further
