"""Checks whether a source's stated traffic fits within its `max_ids`."""

import math

from rules.core.quantities import show_duration
from rules.spec.schema import Schema


def overrun(name: str, source: Schema) -> str | None:
    """A warning that says what will be lost, if the stated traffic would exceed `max_ids`."""
    truth = max(source.feeds.values(), key=lambda one: (one.sampling != "audit", one.within), default=None)
    traffic = source.traffic or (truth.traffic if truth else None)  # every label has an event
    if not (source.id and traffic):
        return None
    wait, lasts = truth.within if truth else 0.0, source.max_ids / traffic
    if lasts >= (kept := max(source.remember_ids, source.longest_wait)):
        return None
    keys = " and ".join(
        f"`{key}`"
        for key, time in (("truth.within", source.longest_wait), ("remember_ids", source.remember_ids))
        if time > lasts
    )
    if not truth or wait <= lasts:
        loss = "A repeat that comes later will count twice"
    elif truth.sampling == "audit":
        loss = "Audits are not affected, but a repeat that comes later will count twice"
    else:
        loss = "Only a random sample of events will wait for a label"
    return (
        f"source {name} will not fit: at the stated traffic it must keep {math.ceil(traffic * kept):,} ids "
        f"for {show_duration(kept)}, and its `max_ids` of {source.max_ids:,} lasts {show_duration(lasts)}. "
        f"{loss}. Raise `max_ids`, or shorten {keys}"
    )
