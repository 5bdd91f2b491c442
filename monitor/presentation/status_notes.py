"""Sentences that the pages and the command line share, made from the status in its JSON shape."""

from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]


def note(details: Record) -> str:
    """What a series has to say beyond its figures."""
    notes = [details.get("summary", "")]
    if details.get("stale") and details.get("incident"):
        notes.append("Stale: its input has stopped.")
    if "needs" in details:
        needs = details["needs"]
        notes.append(
            f"Needs about {needs:,} more events." if needs else "No number of such events would settle it."
        )
    return " ".join(filter(None, notes))


def not_judged(details: Record) -> str:
    """The groups or slices that have events, of which none counts."""
    names = details.get("not_judged")
    return f"Not judged, since `where` leaves out all of their events: {'; '.join(names)}." if names else ""


def account(counts: dict[str, int]) -> str:
    """What became of a constraint's rows, as in `900 counted, 100 unscored`."""
    shown = {outcome: count for outcome, count in counts.items() if count or outcome == "counted"}
    return ", ".join(f"{count:,} {outcome.replace('_', ' ')}" for outcome, count in shown.items())


def doubts(source: Record) -> Iterator[str]:
    """Why rows were refused, and what a source's readers could not find."""
    yield from source.get("reasons", ())
    for reader in source.get("readers", ()):
        details = reader["details"] or {}
        for name, selector in details.get("never_matched", {}).items():
            yield f"{name} counts as 0, since `{selector}` has never matched"
        for name in details.get("no_counts", ()):
            yield f"{name} has samples that are no counts"


def failing(receiver: Record) -> bool:
    return bool(receiver["failing"] or receiver["failed"] or (receiver["pending"] and receiver["error"]))


def health_alerts(status: Record) -> Iterator[tuple[str, str]]:
    """Whatever keeps guardband from seeing or from telling: what it is about, and what is wrong."""
    own = status.get("daemon", {})
    for key, about in (("store_error", "The store is failing"), ("file_error", "The file was not reloaded")):
        yield from ((about, line) for line in (own.get(key) or "").splitlines())
    for name, source in status["sources"].items():
        # A feed that cannot be read is the source's `error` too.
        told = [one for one in source.get("troubles", ()) if not one["cause"].startswith("unread_")]
        messages = [source.get("error"), *(health_alert["message"] for health_alert in told)]
        if source.get("catching_up"):
            messages.append("It is catching up on a backlog, so nothing holds yet and pages wait.")
        yield from ((f"Source {name}", message) for message in dict.fromkeys(messages) if message)
    for name, receiver in status.get("receivers", {}).items():
        if failing(receiver):
            counts = f"Notices waiting: {receiver['pending']:,}; given up: {receiver['failed']:,}."
            yield f"Receiver {name} is failing", f"{receiver['error'] or 'nothing gets through'}. {counts}"
