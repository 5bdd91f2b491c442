"""Format 1 had one feed of truth and did not record its fields, so it cannot be matched to a named feed."""

import re
from collections.abc import Mapping

from rules.spec.settings_base import Settings
from rules.spec.source_schema import Schema
from rules.state.errors import StateError

_WAITING = re.compile(r"join/(random|outcome|weighted|audit)/")


def upgrade_source(parts: dict[str, bytes], schema: Schema, constraints: Mapping[str, Settings]) -> None:
    if schema.truths and any(map(_WAITING.match, parts)):
        raise StateError(
            "has events that wait for the labels of a single `truth`. "
            "To keep them, start once with `truth` as it was, and then move it under `truths`"
        )
