"""The checks that span several blocks of a file, such as that a named receiver exists and suits its job."""

import ipaddress
from collections.abc import Iterator

from alerting import RECEIVERS
from alerting.kubernetes_scale import KubernetesScale
from alerting.receiver import Job
from connectors.source import Pulled
from monitor.config.action_settings import switch_fields
from monitor.config.model import Config
from monitor.config.runbooks import runbook_problems
from rules.model.constraint import Constraint
from rules.spec.settings_base import KeyPath, Problem, undeclared, unknown, unresolved
from rules.spec.source_schema import feed_path


def cross_check(config: Config) -> Iterator[Problem]:
    yield from _serving_problems(config)
    yield from _action_problems(config)
    yield from _proxy_problems(config)


def _serving_problems(config: Config) -> Iterator[Problem]:
    if not config.tokens and not unresolved(config.listen) and not _is_loopback(config.address[0]):
        yield Problem(
            ("listen",),
            f"listening on {config.listen} without `tokens` would let anyone post events and pull switches; "
            "add `tokens`, or listen on 127.0.0.1",
        )
    seen = [entry.token.get_secret_value() for entry in config.tokens]
    for index, token in enumerate(seen):
        if token in seen[:index]:
            yield Problem(
                ("tokens", index, "token"), "this token is listed twice; list it once, with all its scopes"
            )
    if config.shared_store:
        yield from _fleet_problems(config)


def _fleet_problems(config: Config) -> Iterator[Problem]:
    message = (
        "replicas share this store, so say `per_replica: true` if each has its own copy of this, "
        "or `per_replica: false` if all see the same one"
    )
    for name, source in config.sources.items():
        if isinstance(source, Pulled) and source.read_by_each_replica() is None:
            yield Problem(("sources", name), message)
        for feed in source.feeds:
            try:
                labels = source.labels(feed)
            except (KeyError, ValueError):
                continue  # the loader reports what is wrong with `truth.from`
            if isinstance(labels, Pulled) and labels.read_by_each_replica() is None:
                yield Problem(("sources", name, *feed_path(feed), "from"), message)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _action_problems(config: Config) -> Iterator[Problem]:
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
            yield from (Problem((*path, "kill"), text) for text in _kill_problems(config, rule, rule.kill))
    yield from _enforcer_problems(config, retrainers)


def _enforcer_problems(config: Config, retrainers: set[str]) -> Iterator[Problem]:
    # For each Deployment, the first switch and receiver that scale it.
    scaled_by: dict[object, tuple[str, str]] = {}
    for name, switch in config.switches.items():
        for position, target in enumerate(switch.enforce):
            keys: KeyPath = ("switches", name, "enforce", position)
            yield from _receiver_problems(config, keys, target, "enforce", retrainers)
            if isinstance(receiver := config.receivers.get(target), KubernetesScale):
                scaled = receiver.url, receiver.namespace, receiver.deployment
                if (other := scaled_by.setdefault(scaled, (name, target))) != (name, target):
                    twice = f"{other[0]!r} scales this Deployment too, by {other[1]!r}"
                    yield Problem(keys, f"{twice}; releasing one would undo both")
                yield from (Problem(keys, text) for text in _scale_problems(config, name, receiver))


def _receiver_problems(
    config: Config, path: KeyPath, name: str, job: Job, retrainers: set[str]
) -> Iterator[Problem]:
    if name not in config.receivers:
        yield undeclared(path, "receiver", name, config.receivers)
    elif job not in (receiver := config.receivers[name]).jobs:
        able = " or ".join(kind for kind in RECEIVERS if job in RECEIVERS[kind].jobs)
        yield Problem(path, f"{name!r} is of type {receiver.type}, which cannot {job}; use {able}")
    elif job != "retrain" and name in retrainers:
        yield Problem(
            path, f"{name!r} also retrains, and would retrain on every notice; declare two receivers"
        )


def _kill_problems(config: Config, rule: Constraint, name: str) -> Iterator[str]:
    switch, fields = config.switches[name], switch_fields(config, name)
    if switch.mode == "automatic" and (why := rule.why_no_automatic_kill()):
        yield f"switch {name!r} may not be `automatic`: {why}"
    if source := config.sources.get(rule.source):
        if switch.keep_serving and source.version not in fields:
            yield (
                f"switch {name!r} has `keep_serving`, so it must stop one version at a time; "
                f"give source {rule.source!r} a `version`, and list that in the switch's `by` if it has one"
            )
        sliced = rule.slice_fields(source)
        for field in fields:
            if field not in sliced:
                yield (
                    f"switch {name!r} stops one {field!r} at a time, and this is not sliced by it; "
                    "add it to the constraint's `by`, or change the switch's `by`"
                )


def _scale_problems(config: Config, name: str, receiver: KubernetesScale) -> Iterator[str]:
    fields = switch_fields(config, name)
    for field in sorted(receiver.fields.difference(fields)):
        yield f"in the Deployment's name: {unknown('slice field', field, fields)}"
    for field in fields:
        if field not in receiver.fields:
            yield (
                f"one bad {field!r} would stop a Deployment that may serve another; put "
                f"{{{{ slice.{field} }}}} in its name, or give the switch `by: []` to stop everything"
            )


def _proxy_problems(config: Config) -> Iterator[Problem]:
    names = {constraint.name for constraint in config.constraints}
    for index, constraint in enumerate(config.constraints):
        if constraint.proxy == constraint.name:
            yield Problem(("constraints", index, "proxy"), "a constraint cannot be its own proxy")
        elif constraint.proxy and constraint.proxy not in names:
            yield undeclared(("constraints", index, "proxy"), "constraint", constraint.proxy, names)
