"""A constraint's `labels`. They become labels in Prometheus and Alertmanager, and so follow their rules."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated

import pydantic

from rules.spec.settings_base import Problem

MAX_LABELS = 16
RESERVED_IN_METRICS = frozenset(
    ("constraint", "slice", "verdict", "side", "job", "instance", "le", "quantile")
)
_RESERVED = RESERVED_IN_METRICS | {"alertname", "severity", "incident"}

RuleLabels = Annotated[
    dict[str, Annotated[str, pydantic.StringConstraints(max_length=200)]],
    pydantic.Field(max_length=MAX_LABELS),
]


def label_problems(labels: Mapping[str, str], slice_names: Collection[str]) -> Iterator[Problem]:
    for name, value in labels.items():
        path = ("labels", name)
        if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9_]{0,62}", name):
            yield Problem(path, "a label's name is a letter, then up to 62 letters, digits and `_`")
        elif name in _RESERVED or name in slice_names:
            yield Problem(path, f"metrics and alerts already have a label {name!r}; choose another name")
        elif not value.strip():
            yield Problem(path, "a value is missing")
