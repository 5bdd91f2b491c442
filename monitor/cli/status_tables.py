"""Prints the status as tables, from its JSON shape: series, incidents, switches, silences and sources."""

import csv
import sys

from monitor.cli.output import print_table, say, say_prose
from monitor.presentation.audit_sheet import as_cell
from monitor.presentation.incident_causes_and_doubts import cautions, main_cause
from monitor.presentation.phrases import series_title, show_bounds
from monitor.presentation.status_notes import (
    JsonObject,
    health_alerts,
    input_problems,
    not_judged,
    note,
    row_outcomes,
    source_counts,
)
from monitor.presentation.unconfirmed_enforcer_notes import RESTORING, unconfirmed
from rules.core.quantities import show_number
from rules.model.constraint import Limit
from rules.model.statuses_and_incidents import WORST_FIRST, show_slice

MAX_ROWS = 60
MAX_CAUSES = 10


def print_summary(summary: JsonObject, everything: bool = False, period: str = "") -> None:
    """Print the whole status. Health alerts come first, since they say how far to trust the verdicts."""
    for about, message in health_alerts(summary):
        say_prose(f"{about}: {message}", colour="red")
    print_series(summary["constraints"], everything)
    if period:
        say()
        say_prose(period)
    if summary["incidents"]:
        say()
        print_incidents(summary["incidents"], everything)
    if summary.get("switches"):
        say()
        print_switches(summary["switches"])
    if summary.get("silences"):
        say()
        print_silences(summary["silences"])
    say()
    print_sources(summary["sources"])


def print_series(series: list[JsonObject], everything: bool = False) -> None:
    """A table with the worst series first, followed by their notes."""
    order = {name: index for index, name in enumerate(dict.fromkeys(one["name"] for one in series))}
    ranked = sorted(
        series, key=lambda one: (WORST_FIRST.index(one["verdict"]), order[one["name"]], -_excess(one))
    )
    shown = ranked if everything else ranked[:MAX_ROWS]
    headers = ("Constraint", "Slice", "Verdict", "Estimate", "Bounds", "Limit", "Events")
    rows = (
        (
            one["name"],
            show_slice(one["slice"]),
            one["verdict"],
            show_number(one["estimate"], one["percent"]),
            _bounds(one, one),
            show_limit(one) or "-",
            f"{one['n']:,}",
        )
        for one in shown
    )
    print_table(headers, rows, right=("Estimate", "Events"))
    _print_omitted(len(ranked) - len(shown), "series")
    notes = [f"{_title(one)}: {text}" for one in shown if (text := note(one["details"]))]
    notes += dict.fromkeys(f"{one['name']}: {text}" for one in ranked if (text := not_judged(one["details"])))
    for line in ["", *notes] if notes else ():
        say_prose(line)


def print_incidents(incidents: list[JsonObject], everything: bool = False, keys: bool = False) -> None:
    """Print a table of incidents and their causes. If it has to be cut short, open incidents come first."""
    fits = everything or len(incidents) <= MAX_ROWS
    shown = incidents if fits else sorted(incidents, key=lambda one: bool(one["closed_why"]))[:MAX_ROWS]
    headers = ("Key", "Incident", "Opened", "Closed", "Proof", "Actions")
    rows = (
        (one["key"], _title(one), _opened(one), _closed(one), _proof(one), " ".join(one["actions"]))
        for one in shown
    )
    first = 0 if keys else 1
    print_table(headers[first:], (row[first:] for row in rows))
    _print_omitted(len(incidents) - len(shown), "incidents")
    explained = [one for one in shown if one.get("causes")]
    for one in explained if everything else explained[:MAX_CAUSES]:
        say_prose(main_cause(one))
    for line in cautions(shown):
        say_prose(line, colour="yellow")


def print_incidents_csv(incidents: list[JsonObject]) -> None:
    plain = ("key", "name", "source", "slice", "hard", "measure", "opened_at", "closed_at", "closed_why")
    columns = (*plain, "estimate", "lower", "upper", "n", "since", "at_least", "at_most", "actions")
    writer = csv.writer(sys.stdout, quoting=csv.QUOTE_ALL)
    writer.writerow(columns)
    for one in incidents:
        texts = {"slice": show_slice(one["slice"]), "actions": " ".join(one["actions"])}
        flat = one | one["limit"] | (one["proof"] or {}) | texts
        writer.writerow(as_cell(flat.get(column)) for column in columns)


def print_switches(switches: list[JsonObject]) -> None:
    def slices(switch: JsonObject) -> list[JsonObject]:
        kills = [row | {"state": row["summary"]} if row.get("enforcers") else row for row in switch["slices"]]
        freed = {show_slice(row["slice"]): row["slice"] for row in switch.get("releasing", ())}
        rows = kills + [{"slice": slice, "state": RESTORING} for slice in freed.values()]
        return rows or [{"slice": {}, "state": "serving"}]

    rows = (
        (one["name"], one["mode"] or "removed", *_cells(row, "state", "id", "since", "who", "reason"))
        for one in switches
        for row in slices(one)
    )
    print_table(("Switch", "Mode", "Slice", "State", "Kill", "Since", "Who", "Reason"), rows)
    for one in switches:
        for line in unconfirmed(one):
            say(line, colour="red")


def print_silences(silences: list[JsonObject]) -> None:
    rows = ((one["id"], one["constraint"] or "*", *_cells(one, "until", "who", "reason")) for one in silences)
    print_table(("Silence", "Constraint", "Slice", "Until", "Who", "Reason"), rows)


def print_audit_log(entries: list[JsonObject]) -> None:
    rows = (
        (one["at"], one["action"], one["switch"] or "-", *_cells(one, "who", "reason")) for one in entries
    )
    print_table(("At", "Action", "Switch", "Slice", "Who", "Reason"), rows)


def _cells(one: JsonObject, *keys: str) -> list[str]:
    """The record's slice, and then the values of these keys. An empty one shows as a dash."""
    return [cell or "-" for cell in (show_slice(one["slice"] or {}), *map(one.get, keys))]


def _print_omitted(count: int, what: str) -> None:
    if count:
        say(f"... and {count:,} more {what}; --all shows them.")


def print_sources(sources: dict[str, JsonObject]) -> None:
    for name, counts in sources.items():
        say_prose(f"{name}: " + "; ".join(source_counts(counts)))
        for constraint, periods in counts.get("accounts", {}).items():
            if sum(periods["window"].values()) > periods["window"]["counted"]:
                say_prose(f"{constraint}, rows in its window: {row_outcomes(periods['window'])}")
        for cause in input_problems(counts):
            say(f"  {cause}", colour="yellow")


def _title(one: JsonObject) -> str:
    return series_title(one["name"], one["slice"])


def _as_limit(one: JsonObject) -> Limit:
    return Limit(one["limit"]["at_least"], one["limit"]["at_most"])


def show_limit(one: JsonObject) -> str:
    return _as_limit(one).show(one["percent"])


def _excess(one: JsonObject) -> float:
    return _as_limit(one).excess(one["estimate"]) if one["estimate"] is not None else 0


def _bounds(figures: JsonObject, one: JsonObject) -> str:
    return show_bounds(figures["lower"], figures["upper"], one["percent"], limit=_as_limit(one)) or "-"


def _opened(one: JsonObject) -> str:
    return f"step {one['opened_step']:g}" if one["opened_step"] is not None else one["opened_at"] or "-"


def _closed(one: JsonObject) -> str:
    return one["closed_at"] or one["closed_why"] or "still open"


def _proof(one: JsonObject) -> str:
    if proof := one["proof"]:
        estimate = show_number(proof["estimate"], one["percent"])
        return f"{estimate} ({_bounds(proof, one)}) on {proof['n']:,}"
    return show_number(one["estimate"], one["percent"])
