"""Finds how to normalise the values of a slice that a person or a gateway gives."""

from collections.abc import Iterable

from monitor.config.action_settings import constraints_of_switch
from monitor.config.model import Config
from rules.model.constraint import Constraint
from rules.spec.canonical_values import Spelling, spellings_of


def rule_spellings(config: Config, rules: Iterable[Constraint]) -> dict[str, Spelling]:
    """For each field of these constraints' sources and slices, how its values are normalised."""
    rules = list(rules)
    computed: dict[str, Spelling] = {
        name: field.type
        for rule in rules
        for name, field in rule.slice_types(config.sources[rule.source]).items()
    }
    sources = {rule.source: config.sources[rule.source] for rule in rules}
    return computed | spellings_of(sources.values())


def switch_spellings(config: Config, switch: str) -> dict[str, Spelling]:
    """For each field, how its values are normalised in a slice of this switch.

    If sources declare a field differently, those that can engage this switch take precedence.
    """
    own = rule_spellings(config, constraints_of_switch(config, switch))
    return spellings_of(config.sources.values()) | own
