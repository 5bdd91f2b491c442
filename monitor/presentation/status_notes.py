"""Turns the JSON of the status into the sentences that the pages and the command line share."""

from collections.abc import Iterator
from typing import Any

from monitor.presentation.phrases import counted
from rules.core.safe_text import sentences
from rules.model.health_alert_causes import UNREAD_FEEDS

JsonObject = dict[str, Any]


def note(details: JsonObject) -> str:
    """The sentences that go with a series' figures."""
    notes = [details.get("summary", "")]
    if details.get("stale") and details.get("incident"):
        notes.append("Stale: its input has stopped.")
    if "needs" in details:
        needs = details["needs"]
        more = f"Needs about {counted(needs, 'more event')}." if needs else None
        notes.append(more or "No number of such events would settle it.")
    return sentences(*notes)


def not_judged(details: JsonObject) -> str:
    """Names the groups or slices whose events are all filtered out."""
    names = details.get("not_judged")
    return f"Not judged, since `where` leaves out all of their events: {'; '.join(names)}." if names else ""


def row_outcomes(counts: dict[str, int]) -> str:
    """What became of a constraint's rows, as in `900 counted, 100 unscored`."""
    return _list_counts(counts, even_if_zero=("counted",))


def label_counts(counts: dict[str, int]) -> str:
    return _list_counts(counts, even_if_zero=("joined", "waiting", "expired"))


def _list_counts(counts: dict[str, int], even_if_zero: tuple[str, ...]) -> str:
    shown = {outcome: count for outcome, count in counts.items() if count or outcome in even_if_zero}
    return ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in shown.items())


def counts_by_truth(source: JsonObject) -> dict[str, dict[str, int]]:
    """What became of the labels of each of a source's feeds of truth."""
    counts: dict[str, dict[str, int]] = source.get("truths", {})
    return {"": source["labels"]} if source.get("labels") else counts


def source_counts(source: JsonObject) -> Iterator[str]:
    """What became of a source's events and labels, one clause at a time."""
    yield ", ".join(f"{source.get(key, 0):,} {key}" for key in ("accepted", "duplicates", "rejected"))
    if merged := source.get("merged"):
        yield f"{merged:,} later parts merged"
    for feed, labels in counts_by_truth(source).items():
        yield f"{feed} labels {label_counts(labels)}".lstrip()
    if (kept := source.get("kept")) and kept["events"] and kept["since"]:
        yield f"{kept['events']:,} kept, back to {kept['since']}"
    if ignored := source.get("ignored"):
        names = ", ".join(source["ignored_attributes"]) or "no attributes"
        yield f"{ignored:,} ignored for lack of a declared field (they had {names})"
    if unreadable := source.get("unreadable"):
        yield "unreadable values: " + ", ".join(f"{count:,} of {name}" for name, count in unreadable.items())


def input_problems(source: JsonObject) -> Iterator[str]:
    """Why rows were refused, and what a source's readers could not find."""
    yield from source.get("reasons", ())
    for reader in source.get("readers", ()):
        details = reader["details"] or {}
        for name, selector in details.get("never_matched", {}).items():
            yield f"{name} counts as 0, since `{selector}` has never matched"
        for name in details.get("no_counts", ()):
            yield f"{name} has samples that are no counts"


def failing(receiver: JsonObject) -> bool:
    return bool(receiver["failing"] or receiver["failed"] or (receiver["pending"] and receiver["error"]))


def health_alerts(status: JsonObject) -> Iterator[tuple[str, str]]:
    """Every problem that keeps guardband from judging or notifying, as a subject and a message."""
    daemon = status.get("daemon", {})
    for key, about in (("store_error", "The store is failing"), ("file_error", "The file was not reloaded")):
        yield from ((about, line) for line in (daemon.get(key) or "").splitlines())
    for name, source in status["sources"].items():
        # An unreadable feed is already reported as the source's `error`.
        alerts = [one for one in source.get("troubles", ()) if one["cause"] not in UNREAD_FEEDS]
        messages = [source.get("error"), *(health_alert["message"] for health_alert in alerts)]
        if source.get("catching_up"):
            messages.append("It is catching up on a backlog, so nothing holds yet and pages wait.")
        yield from ((f"Source {name}", message) for message in dict.fromkeys(messages) if message)
    for name, receiver in status.get("receivers", {}).items():
        if failing(receiver):
            counts = f"Notices waiting: {receiver['pending']:,}; given up: {receiver['failed']:,}."
            yield f"Receiver {name} is failing", f"{receiver['error'] or 'nothing gets through'}. {counts}"
