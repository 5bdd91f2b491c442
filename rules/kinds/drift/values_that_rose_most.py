"""Finds the values whose share rose most in a field. An incident's offending events and causes use them."""

import numpy as np

from rules.core.frame import Frame, Mask, numbers, present
from rules.core.quantities import show_number
from rules.kinds.drift.bins import NumberBins, category_name
from rules.kinds.drift.distance import SamplePairs
from rules.model.event_contributions import Contributions, IncidentRows
from rules.model.slice_numbering import slice_keys
from rules.model.status_details import Gained
from rules.spec.source_schema import Field

_MOST_CATEGORIES = 10


def gained(samples: SamplePairs) -> Gained:
    """The values whose share rose most in the first pair of samples."""
    bins, apart = samples.bins, samples.now[0] - samples.then[0]
    if abs(apart[0]) >= samples.distance()[0] / 2:
        return {"missing": bool(apart[0] > 0)}
    if isinstance(bins, NumberBins):
        edge = int(np.abs(apart[1:-1]).argmax())
        value = float(bins.edges[edge])
        return {"at_most": value} if apart[edge + 1] > 0 else {"above": value}
    named = apart[1 : len(bins.names) + 1]
    most = np.argsort(-named, kind="stable")[:_MOST_CATEGORIES].tolist()
    return {"one_of": [bins.names[index] for index in most if named[index] > max(named.max() / 4, 0)]}


def contributions(rows: IncidentRows, name: str) -> Contributions:
    """A segment's figure is its share of the values that gained in the field `name`.

    Numeric fields are not searched for causes. A model's inputs tend to move together, so each would be named
    as the cause of the others' drift.
    """
    fields = rows.schema.all_fields
    among, words = _among(rows.frame, name, fields[name], rows.incident.details["gained"])
    skipped = frozenset({name, *(other for other, field in fields.items() if field.type == "number")})
    figure = f"share of events whose {name} is {words}"
    return Contributions(among.astype(float), among, 1, figure, True, not_causes=skipped)


def _among(frame: Frame, name: str, field: Field, values: Gained) -> tuple[Mask, str]:
    """The rows that have these values, and the values in words."""
    if "missing" in values:
        has = present(frame, name) if field.type == "text" else ~np.isnan(numbers(frame, name))
        return (~has, "missing") if values["missing"] else (has, "present")
    if "at_most" in values:
        return numbers(frame, name) <= values["at_most"], f"at most {show_number(values['at_most'])}"
    if "above" in values:
        return numbers(frame, name) > values["above"], f"above {show_number(values['above'])}"
    codes, keys = slice_keys(frame, {name: field})
    chosen = np.array([category_name(value, field.keep) in values["one_of"] for (value,) in keys], bool)
    return chosen[codes], " or ".join(values["one_of"])
