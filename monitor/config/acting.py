"""The settings that say what is done about a violation, and their checks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

import pydantic

from alerting import RECEIVERS
from alerting.kubernetes_scale import KubernetesScale
from alerting.receiver import Job, Url
from monitor.config.document import Keys
from monitor.config.runbooks import runbook_problems
from rules.core.quantities import MINUTE, Duration
from rules.model.constraint import Constraint
from rules.spec.settings import Name, Names, Problem, Settings, undeclared, unknown

if TYPE_CHECKING:
    from monitor.config.model import Config


class Switch(Settings):
    """A kill switch. It stays engaged until a person releases it."""

    mode: Literal["dry_run", "approval", "automatic"]
    """What a proved violation does: it is only recorded, asks a person to approve, or engages the switch."""
    by: Names | None = None
    """The fields whose values are stopped one by one. Default: the source's version."""
    enforce: Names = ()
    """Receivers that are called when it is engaged and released."""
    keep_serving: int = pydantic.Field(0, ge=0)
    """A kill that would leave fewer live versions than this asks a person first."""


class Heartbeat(Settings):
    """Calls to a dead man's switch, which stop when any source is no longer evaluated."""

    url: Url
    every: Duration = MINUTE


class Acting(Settings):
    switches: dict[Name, Switch] = pydantic.Field({})
    heartbeat: Heartbeat | None = None


def constraints_of_switch(config: "Config", switch: str) -> list[Constraint]:
    """The constraints that name this switch under `kill`."""
    return [rule for rule in config.constraints if rule.kill == switch and rule.source in config.sources]


def switch_fields(config: "Config", name: str) -> tuple[str, ...]:
    """The fields of a switch's slice."""
    if (by := config.switches[name].by) is not None:
        return by
    sources = [
        config.sources[rule.source] for rule in constraints_of_switch(config, name)
    ] or config.sources.values()
    return tuple(dict.fromkeys(source.version for source in sources if source.version))


def stopped_by(config: "Config", name: str, slice: dict[str, str]) -> dict[str, str]:
    """The slice that a switch stops for an incident in this slice."""
    return {field: slice.get(field, "") for field in switch_fields(config, name)}


def serving_fields(config: "Config", source: str) -> tuple[str, ...]:
    """The fields of a source's events by which `keep_serving` must know what is live."""
    switches = [
        name
        for name, switch in config.switches.items()
        if switch.keep_serving and any(rule.source == source for rule in constraints_of_switch(config, name))
    ]
    fields = {field for name in switches for field in switch_fields(config, name)}
    return tuple(sorted(fields & config.sources[source].event_fields.keys()))


def problems(config: "Config") -> Iterator[Problem]:
    """The mistakes in how constraints and switches refer to receivers and switches."""
    retrainers = {rule.retrain for rule in config.constraints if rule.retrain}
    for index, rule in enumerate(config.constraints):
        path = ("constraints", index)
        for position, name in enumerate(rule.notify):
            yield from _receiver_problems(config, (*path, "notify", position), name, "notify", retrainers)
        if source := config.sources.get(rule.source):
            yield from (Problem((*path, "runbook"), text) for text in runbook_problems(rule, source))
        if rule.retrain:
            yield from _receiver_problems(config, (*path, "retrain"), rule.retrain, "retrain", retrainers)
        if rule.kill and rule.kill not in config.switches:
            yield undeclared((*path, "kill"), "switch", rule.kill, config.switches)
        elif rule.kill:
            found = _kill_problems(config, rule, rule.kill, switch_fields(config, rule.kill))
            yield from (Problem((*path, "kill"), text) for text in found)
    yield from _enforcer_problems(config, retrainers)


def _enforcer_problems(config: "Config", retrainers: set[str]) -> Iterator[Problem]:
    # For each Deployment, the first switch and receiver that scale it.
    scaled_by: dict[object, tuple[str, str]] = {}
    for name, switch in config.switches.items():
        for position, target in enumerate(switch.enforce):
            keys: Keys = ("switches", name, "enforce", position)
            yield from _receiver_problems(config, keys, target, "enforce", retrainers)
            if isinstance(receiver := config.receivers.get(target), KubernetesScale):
                scaled = receiver.url, receiver.namespace, receiver.deployment
                if (other := scaled_by.setdefault(scaled, (name, target))) != (name, target):
                    twice = f"{other[0]!r} scales this Deployment too, by {other[1]!r}"
                    yield Problem(keys, f"{twice}; releasing one would undo both")
                yield from (Problem(keys, text) for text in _scale_problems(config, name, receiver))


def _receiver_problems(
    config: "Config", path: Keys, name: str, job: Job, retrainers: set[str]
) -> Iterator[Problem]:
    if name not in config.receivers:
        yield undeclared(path, "receiver", name, config.receivers)
    elif job not in (receiver := config.receivers[name]).jobs:
        able = " or ".join(kind for kind in RECEIVERS if job in RECEIVERS[kind].jobs)
        yield Problem(path, f"{name!r} is of type {receiver.type}, which cannot {job}; use {able}")
    elif job != "retrain" and name in retrainers:
        yield Problem(
            path,
            f"{name!r} also retrains, and would retrain on every notice; declare two receivers",
        )


def _kill_problems(config: "Config", rule: Constraint, name: str, fields: tuple[str, ...]) -> Iterator[str]:
    if config.switches[name].mode == "automatic" and (why := rule.why_no_automatic_kill()):
        yield f"switch {name!r} may not be `automatic`: {why}"
    if rule.source in config.sources:
        if config.switches[name].keep_serving and config.sources[rule.source].version not in fields:
            yield (
                f"switch {name!r} has `keep_serving`, so it must stop one version at a time; "
                f"give source {rule.source!r} a `version`, and list that in the switch's `by` if it has one"
            )
        sliced = rule.slice_fields(config.sources[rule.source])
        for field in fields:
            if field not in sliced:
                yield (
                    f"switch {name!r} stops one {field!r} at a time, and this is not sliced by it; "
                    "add it to the constraint's `by`, or change the switch's `by`"
                )


def _scale_problems(config: "Config", name: str, receiver: KubernetesScale) -> Iterator[str]:
    fields = switch_fields(config, name)
    for field in sorted(receiver.fields.difference(fields)):
        yield f"in the Deployment's name: {unknown('slice field', field, fields)}"
    for field in fields:
        if field not in receiver.fields:
            yield (
                f"one bad {field!r} would stop a Deployment that may serve another; put "
                f"{{{{ slice.{field} }}}} in its name, or give the switch `by: []` to stop everything"
            )
