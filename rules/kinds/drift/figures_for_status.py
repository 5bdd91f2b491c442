"""Builds one field's reading: its distance and bounds over the window, and why it is still undecided."""

import math

import numpy as np

from rules.core.safe_text import sentences
from rules.kinds.drift.burst_allowance import Bursts
from rules.kinds.drift.describe_what_moved import distribution, what_moved
from rules.kinds.drift.distance import SamplePairs, events_needed, hoeffding
from rules.model.evidence import Reading
from rules.model.status_details import Details
from rules.sequential.holds_and_events_needed import whole_events

_PROOF_LEVEL = 8  # about how much higher the level of a proof is than that of the window's bounds


def reading(
    field: str,
    samples: SamplePairs,
    baseline: str,
    bursts: Bursts,
    level: float,
    limit: float,
    violated: bool,
    since: float,
    sampled: bool,
) -> Reading:
    """One field's reading over its window. `sampled` is false if the counts are a plan's expected ones."""
    effective = bursts.widened(samples)
    estimate, widest = float(samples.distance()[0]), float(samples.widest()[0])
    lower, upper = float(effective.lower(np.array([level]))[0][0]), float(effective.upper(level)[0])
    details: Details = {"distribution": distribution(samples, baseline)}
    if estimate > limit and (violated or lower > 0):
        details |= what_moved(field, samples, baseline)
    if upper > limit and not violated:
        n, m = float(effective.n[0]), float(effective.m[0])
        # Part of a small sample's distance is sampling noise, which shrinks as the sample grows.
        by_chance = min(estimate, float(hoeffding(effective.n, effective.m, 0.5)[0])) * sampled
        # With rare outcomes the margin is narrower than Hoeffding's. Measure the ratio at a large `n`.
        large = effective._replace(n=effective.n + 1e6)
        narrower = float(large.any_margin(level)[0] / hoeffding(large.n, large.m, level)[0])
        to_hold = events_needed((limit - widest + by_chance) / narrower, m, level)
        needed = min(to_hold, events_needed(estimate - limit, m, level + _PROOF_LEVEL))
        growth = max(needed / n, _least_growth(estimate, lower, upper, limit))
        details["needs"] = whole_events((growth - 1) * samples.n[0])
        if why := _why_undecided(samples, baseline, bursts, limit, lower, needed):
            details["summary"] = sentences(details.get("summary"), why)
            details["needs"] = None
    # Only a proof may put the lower bound beyond the limit.
    lower = lower if violated else min(lower, limit)
    return Reading(round(samples.n[0]), upper <= limit, estimate, lower, upper, since, details=details)


def _least_growth(estimate: float, lower: float, upper: float, limit: float) -> float:
    """The least factor by which the count must grow for a verdict, since margins shrink as 1 / sqrt(n)."""
    to_hold = upper / limit if limit else math.inf
    to_violate = (estimate - lower) / (estimate - limit) if estimate > limit else math.inf
    return min(to_hold, to_violate) ** 2


def _why_undecided(
    samples: SamplePairs, baseline: str, bursts: Bursts, limit: float, lower: float, needed: float
) -> str:
    """A sentence on why more events would not settle the verdict, or an empty string if they would."""
    estimate, widest = samples.distance()[0], samples.widest()[0]
    if lower > limit and bursts.profile is not None:
        return "So far that is within the bursts that this field has when it is healthy."
    if needed < math.inf or not limit:
        return ""
    if widest - estimate < limit:
        if bursts.profile is not None:
            return "It varies too much over the hours or days to tell on which side of the limit it lies."
        count = f"{samples.m[0]:,.0f}"
        return f"The {count} events {baseline} are too few to tell on which side of the limit it lies."
    if samples.bins.ordered:
        return "Too many of its values share one bin to prove so low a limit."
    return "It has too many categories to prove that it holds, though a change in common ones is caught."
