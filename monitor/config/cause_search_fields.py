"""Finds the fields in which the causes of a constraint's incidents can be searched for."""

from dataclasses import replace

from monitor.config.model import Config
from rules.analysis.causes.searchable_fields import Searchable
from rules.model.constraint import Constraint


def searchable(config: Config, rule: Constraint) -> Searchable:
    """The fields that its causes may name, of those that its source keeps."""
    source = config.source_of(rule)
    found = Searchable.of(rule, source, config.constraints)
    left_out = {name for name, field in source.all_fields.items() if field.keep is False}
    if source.keep_events == 0 or left_out & rule.columns(source):
        return Searchable({}, ())
    if rule.needs_truth(source):
        # A score that stands in for one feed's labels follows those of the other feeds too.
        left_out |= {one.guided_by for one in config.sources[rule.source].feeds.values() if one.guided_by}
    return replace(found, fields={name: one for name, one in found.fields.items() if name not in left_out})
