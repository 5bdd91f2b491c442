"""The result of `guardband plan`, in sentences."""

from typing import Any

from rules.core.quantities import show_duration, show_number
from rules.model.bounded_constraint import Bounded
from rules.model.simulated_traffic import TrafficModel
from rules.spec.source_schema import Schema


def assumptions(rule: Bounded, source: Schema, model: TrafficModel, instant_labels: bool) -> list[str]:
    """What the simulation takes for granted about the traffic."""
    assumes = {
        model.assumes: model.assumes,
        f"few bad events from each {rule.unit} in an hour": rule.unit,
        "labels drawn evenly; a good proxy needs fewer": rule.weighted(source),
        "labels that come at once; add their delay": instant_labels,
    }
    return [text for text, applies in assumes.items() if applies]


def in_words(plan: dict[str, Any]) -> str:
    def cost(needed: dict[str, Any] | None) -> str:
        if needed is None:
            return f"not at this traffic, in a window of {show_duration(plan['window'])}"
        parts = [f"{needed[what]:,} {what}" for what in ("labels", "events") if needed[what]]
        return ", ".join([*parts, show_duration(needed["seconds"])] if needed["seconds"] else parts)

    regression, healthy = (show_number(plan[key], plan["percent"]) for key in ("regression", "healthy"))
    rows = {
        f"Catch a jump from {healthy} to {regression}": cost(plan["catch"]),
        "  nine times in ten, within": cost(plan["catch_nine_in_ten"]),
        f"Prove `holds` at {healthy}": f"never {never}"
        if (never := plan["never_holds"])
        else cost(plan["holds"]),
    }
    lines = [f"{plan['name']}: {plan['figure']}, {plan['limit']}"]
    lines += [f"  {label:{max(map(len, rows))}}  {text}" for label, text in rows.items()]
    if plan["cure"]:
        lines.append(f"  This window can never hold enough events. {plan['cure']}")
    if plan["assumes"]:
        lines.append(f"  Assumes {'; '.join(plan['assumes'])}.")
    if not plan["per_second"]:
        lines.append("  For times, give --traffic or --labels, or `traffic` in the file.")
    return "\n".join(lines)
