"""Prints the result of `guardband advise`."""

from monitor.cli.output import print_table, say
from monitor.cli.status_tables import show_limit
from monitor.presentation.commands.advise import conflict, feasibility, shadow_prices
from monitor.presentation.status_notes import JsonObject
from rules.core.quantities import show_number


def print_advice(advice: JsonObject, minimize: str) -> None:
    solved = advice["objective"] is not None
    say(feasibility(advice), colour="green" if advice["feasible"] else "yellow" if solved else "red")
    _print_choices(advice, minimize)
    if solved:
        _print_thresholds(advice)
    say()
    for line in shadow_prices(advice) if solved else conflict(advice):
        say(line)
    for name, why in advice["skipped"].items():
        say(f"{name} was left out: {why}.", colour="yellow")
    for note in advice["notes"]:
        say(note)


def _print_choices(advice: JsonObject, minimize: str) -> None:
    known = {"BEST MIXTURE": advice, "BEST SINGLE": advice["best_single"], "TODAY": advice["today"]}
    choices = {title: one for title, one in known.items() if one and one["objective"] is not None}
    if not choices:
        return
    rows = [[f"mean of {minimize}", "", *(f"{choice['objective']:.6g}" for choice in choices.values())]]
    for name, rule in advice["constraints"].items():
        figures = (show_number(choice["values"][name], rule["percent"]) for choice in choices.values())
        rows.append([name, show_limit(rule), *figures])
    say()
    print_table(["", "LIMIT", *choices], rows, right=list(choices))


def _print_thresholds(advice: JsonObject) -> None:
    best = advice["best_single"]["thresholds"] if advice["best_single"] else ()
    single = {one["group"]: f"{one['threshold']:.8g}" for one in best}
    mixtures: dict[str | None, list[str]] = {}
    for one in advice["thresholds"]:
        share = "" if one["weight"] > 1 - 1e-9 else f" for {show_number(one['weight'], True)} of events"
        mixtures.setdefault(one["group"], []).append(f"{one['threshold']:.8g}{share}")
    rows = [
        ["(all)" if group is None else group or "(unknown)", ", ".join(parts), single.get(group, "none")]
        for group, parts in mixtures.items()
    ]
    say()
    print_table(["GROUP", "THRESHOLDS, MIXED AT RANDOM", "SINGLE THRESHOLD"], rows)
