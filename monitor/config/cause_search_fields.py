"""Finds the fields in which the causes of a constraint's incidents can be searched for."""

from dataclasses import replace

from monitor.config.model import Config
from rules.analysis.causes.searchable_fields import Searchable
from rules.model.constraint import Constraint


def searchable(config: Config, rule: Constraint) -> Searchable:
    """The fields that the causes of a constraint's incidents may name. Only kept fields are included."""
    source = config.source_of(rule)
    found = Searchable.of(rule, source, config.constraints)
    left_out = {name for name, field in source.all_fields.items() if field.keep is False}
    if source.keep_events == 0 or left_out & rule.columns(source):
        return Searchable({}, ())
    if rule.needs_truth(source):
        # Leave out every feed's `guided_by` score. A proxy for one feed's labels is also correlated with
        # those of the other feeds, so it would be named as a cause.
        left_out |= {one.guided_by for one in config.sources[rule.source].feeds.values() if one.guided_by}
    return replace(found, fields={name: one for name, one in found.fields.items() if name not in left_out})
