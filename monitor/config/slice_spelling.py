"""Finds how to normalise the values of a slice that a person or a gateway gives."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from monitor.config.action_settings import constraints_of_switch
from rules.model.constraint import Constraint
from rules.spec.canonical_values import Spelling, spellings_of

if TYPE_CHECKING:
    from monitor.config.model import Config


def rule_spellings(config: "Config", rules: Iterable[Constraint]) -> dict[str, Spelling]:
    """Each field's spelling, as the sources of these constraints declare it."""
    rules = list(rules)
    computed: dict[str, Spelling] = {
        name: field.type
        for rule in rules
        for name, field in rule.slice_types(config.sources[rule.source]).items()
    }
    return computed | spellings_of(
        config.sources[name] for name in dict.fromkeys(rule.source for rule in rules)
    )


def switch_spellings(config: "Config", switch: str) -> dict[str, Spelling]:
    """Each field's spelling. Sources that can engage this switch take precedence over the others."""
    return spellings_of(config.sources.values()) | rule_spellings(
        config, constraints_of_switch(config, switch)
    )
