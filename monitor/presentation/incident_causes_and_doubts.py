"""Sentences about an incident's causes and doubts, made from the incident's JSON."""

from collections.abc import Iterator

from monitor.presentation.phrases import first_few, series_title
from monitor.presentation.status_notes import JsonObject

_NOT_SEARCHED = (
    "Its events have not been searched. That needs a constraint on events, a source that keeps them, "
    "and a declared field besides those that the constraint reads."
)


def dated_title(incident: JsonObject) -> str:
    title = series_title(incident["name"], incident["slice"])
    return f"{title}, opened {incident['opened_at']}" if incident["opened_at"] else title


def main_cause(incident: JsonObject) -> str:
    return f"Cause of {dated_title(incident)}: {incident['causes'][0]['summary']}."


def all_causes(incident: JsonObject) -> Iterator[str]:
    """Each cause with its number, and then what was searched."""
    for number, cause in enumerate(incident["causes"], 1):
        yield f"{number}. {cause['summary']}."
    yield incident["cause_search"]["summary"] if incident["cause_search"] else _NOT_SEARCHED


def cautions(incidents: list[JsonObject]) -> list[str]:
    """One sentence for each doubt, however many of these incidents share it."""
    doubted: dict[str, list[str]] = {}
    for one in incidents:
        for doubt in one.get("doubts", ()):
            doubted.setdefault(doubt["message"], []).append(series_title(one["name"], one["slice"]))
    return [f"Caution, for {first_few(titles, 1)}: {message}." for message, titles in doubted.items()]
