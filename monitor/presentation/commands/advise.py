"""The result of `guardband advise`, in sentences."""

import decimal
from collections.abc import Iterator

from monitor.presentation.status_notes import JsonObject
from rules.core.quantities import show_number


def feasibility(advice: JsonObject) -> str:
    events = f"on these {advice['n']:,} events"
    if advice["feasible"]:
        which = "The constraints that a threshold can change" if advice["skipped"] else "The constraints"
        return f"{which} can all be met {events}."
    if advice["objective"] is None:
        return f"No mixture of thresholds meets all constraints {events}."
    return (
        f"Cannot tell: {', '.join(advice['unchecked'])} could not be checked, and the thresholds below "
        f"take no account of that. The other constraints can be met {events}."
    )


def shadow_prices(advice: JsonObject) -> Iterator[str]:
    for name, price in advice["shadow_prices"].items():
        rule = advice["constraints"][name]
        words, step = ("for each percentage point", 0.01) if rule["percent"] else ("for each unit", 1)
        if price:
            yield (
                f"{name} binds, at a shadow price of {price:.3g}: tightening its limit on the "
                f"{rule['measure']} a little raises the objective by {price * step:.3g} {words}."
            )
        else:
            yield f"{name} costs nothing: loosening its limit would not lower the objective."
    if advice["room"]:
        yield f"There is room: every limit could be {advice['room']:.1%} tighter at once, and still be met."
    elif advice["room"] is not None:
        yield "There is no room: some limit can only just be met."


def conflict(advice: JsonObject) -> Iterator[str]:
    names = advice["conflicts"]
    together = " together" if len(names) > 1 else ""
    yield f"{' and '.join(names)} cannot be met{together}. Retrain the model, or move a limit:"
    for name, move in advice["moves"].items():
        percent = advice["constraints"][name]["percent"]
        rest = "" if move["enough"] else "; another conflict would remain"
        by = show_number(move["by"], percent)
        yield f"  {name} by {by}, to {_loosened(move['to'], percent)}{rest}"


def _loosened(ends: dict[str, float | None], percent: bool) -> str:
    """A limit rounded outwards, so that it can still be met when it is copied from the output."""
    words = []
    for key, rounding in (("at_least", decimal.ROUND_FLOOR), ("at_most", decimal.ROUND_CEILING)):
        if (end := ends[key]) is not None:
            rounded = float(decimal.Context(4, rounding).create_decimal(f"{end:.12g}"))
            number = f"{rounded * 100:g}%" if percent else f"{rounded:g}"
            words.append(f"{key.replace('_', ' ')} {number}")
    return " and ".join(words)
