"""Warnings about what is allowed in a file, but probably not intended."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from monitor.config.id_capacity import overrun
from monitor.config.loading import missing_references
from monitor.config.model import Config
from rules.analysis.planning.sample_size import Planner, stated_traffic
from rules.core.quantities import show_duration
from rules.model.bounded_constraint import Bounded
from rules.model.comparison import Compared
from rules.spec.settings import KeyPath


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
        if (
            source.reference
            and source.reference.file
            and not (config.folder / source.reference.file).exists()
        ):
            gone = (
                f"there is no file {source.reference.file}; only a daemon that has stored it can do without"
            )
            yield ConfigWarning(("sources", name, "reference"), gone)
        if message := overrun(name, source):
            yield ConfigWarning(("sources", name), message)
    for name in sorted(config.sources.keys() - {rule.source for rule in config.constraints}):
        yield ConfigWarning(("sources", name), f"no constraint reads source {name}")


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
