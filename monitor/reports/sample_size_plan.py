"""Answers `guardband plan`: how many events it takes to catch a regression, or to prove `holds`."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from monitor.config import Config
from monitor.presentation.commands.plan import assumptions
from rules.analysis.planning.sample_size import Planner, stated_traffic
from rules.core.errors import InputError
from rules.core.quantities import MINUTE
from rules.model.bounded_constraint import Bounded
from rules.model.simulated_traffic import TrafficModel
from rules.spec.settings_base import unknown
from rules.wording.window_too_short import cure

MOST_EVENTS = 1e15  # the most events in one window that can be simulated
# The event rate that is assumed if none is stated. The number of events needed hardly depends on it.
USUAL_TRAFFIC = 20 / MINUTE


@dataclass(frozen=True)
class PlanQuestion:
    constraint: str | None
    slices: int
    regression: float | None = None
    healthy: float | None = None
    sd: float | None = None
    base: float | None = None
    traffic: float | None = None
    labels: float | None = None


def answers(config: Config, question: PlanQuestion) -> list[dict[str, Any]]:
    rules = {rule.name: rule for rule in config.constraints if isinstance(rule, Bounded)}
    if not rules:
        raise InputError("no constraint has bounds; the other kinds are decided by a single reading")
    if question.constraint is not None:
        if question.constraint not in rules:
            raise InputError(unknown("constraint with bounds", question.constraint, rules))
        rules = {question.constraint: rules[question.constraint]}
    elif len(rules) > 1 and {question.regression, question.healthy, question.sd, question.base} != {None}:
        raise InputError(f"say with --constraint which one the values are for: {', '.join(rules)}")
    return [_answer(config, rule, question) for rule in rules.values()]


def _check_option(model: TrafficModel, option: str, value: float | None, breaks: bool) -> None:
    if value is None:
        return
    low, high = model.scale
    if not low <= value <= high or (model.limit.excess(value) > 0) != breaks:
        raise InputError(
            f"--{option} is a value of the {model.figure}, from {low:g} to {high:g}, "
            f"that {'breaks' if breaks else 'keeps'} the limit ({model.limit.show(model.percent)})"
        )
    if reason := model.why_impossible(value):
        raise InputError(f"--{option} {reason}")


def _answer(config: Config, rule: Bounded, question: PlanQuestion) -> dict[str, Any]:
    source = config.source_of(rule)
    if question.sd is not None and question.sd <= 0:
        raise InputError("--sd must be above 0")
    model = rule.traffic_model(source, question.sd, question.base)
    _check_option(model, "regression", question.regression, breaks=True)
    _check_option(model, "healthy", question.healthy, breaks=False)
    regression = model.toward(2) if question.regression is None else question.regression
    healthy = model.toward(0.5) if question.healthy is None else question.healthy
    truth = source.truth if rule.needs_truth(source) else None
    every_event = truth is None or truth.sampling == "outcome"
    events = question.traffic or source.traffic
    stated = (question.traffic if every_event else None) or (question.labels if truth else None)
    stated = stated or stated_traffic(rule, source)
    planner = Planner(model, source, config.evaluate_every, question.slices)
    if stated and stated * planner.window > MOST_EVENTS:
        raise InputError(f"{rule.name}: a plan covers at most {MOST_EVENTS:g} events in a window")
    to_hold, can_hold = planner.to_hold(healthy), not model.never_holds
    pace = stated or max(USUAL_TRAFFIC, 4 * to_hold / planner.window if to_hold < math.inf else 0)
    reach = planner.reach(pace)
    lag = truth.within if truth and truth.sampling == "outcome" else 0.0

    def cost(seconds: float) -> dict[str, float | None] | None:
        if seconds == math.inf:
            return None
        counted = math.ceil(round(seconds * pace, 6))
        among = counted if every_event else math.ceil(seconds * events) if stated and events else None
        return {"events": among, "labels": counted if truth else None, "seconds": stated and seconds + lag}

    delays = np.sort(planner.to_catch(healthy, regression, pace))
    return {
        "name": rule.name,
        "figure": model.figure,
        "limit": model.limit.show(model.percent),
        "percent": model.percent,
        "per_second": stated,
        "window": reach,
        "cure": cure(to_hold, pace)
        if rule.window and can_hold and pace * reach < to_hold < math.inf
        else None,
        "regression": regression,
        "healthy": healthy,
        "catch": cost(float(delays[len(delays) // 2])),
        "catch_nine_in_ten": cost(float(delays[len(delays) * 9 // 10])),
        "holds": cost(to_hold / pace if can_hold and to_hold <= pace * reach else math.inf),
        "never_holds": model.never_holds or None,
        "assumes": assumptions(rule, source, model, instant_labels=bool(truth and not lag)),
    }
