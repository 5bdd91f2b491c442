"""Adds to a notice the `description` and `labels` of the constraints that it is about."""

from collections.abc import Iterable
from dataclasses import replace

from alerting.notice import Notice
from monitor.config import Config
from monitor.presentation.notices import MAX_FACT
from rules.core.text import one_line


def with_ownership(notice: Notice, config: Config, constraints: Iterable[str]) -> Notice:
    """People read the labels of all these constraints. Programs route by those that all of them share."""
    names = set(constraints)
    rules = [rule for rule in config.constraints if rule.name in names]
    pairs = sorted({pair for rule in rules for pair in rule.labels.items()})
    shared = {name: value for name, value in pairs if all(rule.labels.get(name) == value for rule in rules)}
    description = next((rule.description for rule in rules if rule.name == notice.name), None)
    facts = {"Description": description, "Labels": ", ".join(f"{name}={value}" for name, value in pairs)}
    return replace(
        notice,
        facts=notice.facts | {label: one_line(text, MAX_FACT) for label, text in facts.items() if text},
        data=notice.data | {"description": description, "labels": shared},
    )
