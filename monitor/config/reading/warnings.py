"""Warnings about what is allowed in a file, but probably not intended."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from monitor.config.model import Config
from monitor.config.reading.loader import missing_references
from rules.analysis.planning.sample_size import Planner, stated_traffic
from rules.core.quantities import show_duration
from rules.model.bounded_constraint import Bounded
from rules.model.compared_constraint import Compared
from rules.spec.settings_base import KeyPath
from rules.spec.source_schema import Schema


class ConfigWarning(NamedTuple):
    path: KeyPath
    message: str


def warnings(config: Config) -> Iterator[ConfigWarning]:
    for index, rule in enumerate(config.constraints):
        if not rule.notify:
            yield ConfigWarning(("constraints", index), f"{rule.name} notifies nobody; give it `notify`")
        if isinstance(rule, Compared) and rule.compared_with and rule.limit.excess(0) > 0:
            unmet = (
                f"{rule.name} is violated by a model that equals its baseline, since its limit is on "
                "now minus then. To allow a fall of 2 points, write `at_least: -2%`"
            )
            yield ConfigWarning(("constraints", index), unmet)
        elif isinstance(rule, Bounded) and (message := _never_decided(config, rule)):
            yield ConfigWarning(("constraints", index), message)
    for problem in missing_references(config):
        yield ConfigWarning(problem.path, f"{problem.message}, which `run` needs")
    for name, source in config.sources.items():
        file = source.reference.file if source.reference else None
        if file and not (config.folder / file).exists():
            gone = f"there is no file {file}; only a daemon that has stored it can do without"
            yield ConfigWarning(("sources", name, "reference"), gone)
        if message := _too_many_ids(name, source):
            yield ConfigWarning(("sources", name), message)
    for name in sorted(config.sources.keys() - {rule.source for rule in config.constraints}):
        yield ConfigWarning(("sources", name), f"no constraint reads source {name}")


def _too_many_ids(name: str, source: Schema) -> str | None:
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


def _never_decided(config: Config, rule: Bounded) -> str | None:
    """A warning if even the most favourable data could not prove that the constraint holds."""
    source = config.source_of(rule)
    planner = Planner(rule.traffic_model(source, None, None).at_its_easiest(), source, config.evaluate_every)
    if planner.model.never_holds:  # More traffic would not help, and its status says what would.
        return None
    needed, traffic = planner.to_settle(planner.model.best), stated_traffic(rule, source)
    if needed == math.inf:
        return f"{rule.name} can never be proved to hold, since its limit leaves no room; see `never`"
    if traffic and needed > traffic * (reach := planner.reach(traffic)):
        return (
            f"{rule.name} can never be decided in its favour: that takes {needed:,.0f} events or more, "
            f"and its window of {show_duration(reach)} holds {traffic * reach:,.0f} at "
            "the stated traffic. Raise `window` or the limit; `guardband plan` says more"
        )
    return None
