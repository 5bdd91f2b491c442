"""Format 1 stored the values of three JSON parts by position. Format 2 names them."""

import json
import math
from collections.abc import Mapping

from rules.migrations.step_helpers import matching
from rules.model.constraint import Constraint
from rules.spec.source_schema import Schema
from rules.state.blobs import pack_json

ORDER = -1  # other steps add to these parts by name


def upgrade_source(parts: dict[str, bytes], schema: Schema, constraints: Mapping[str, Constraint]) -> None:
    for pattern, names in (
        ("lane", ("counts", "troubles")),
        ("join/state", ("now", "crowded_at", "duplicates", "truths")),
        ("watch/*/drift/state", ("warning", "drifting", "ends")),
    ):
        for name in matching(parts, pattern):
            values = dict(zip(names, json.loads(parts[name]), strict=True))
            for sampling, state in values.get("truths", {}).items():
                keys = ("counts", "reach", "passed", "forgotten", "wrong_at")
                values["truths"][sampling] = dict(zip(keys, state, strict=True))
                values["truths"][sampling]["catch_up"] = {"since": math.inf, "until": -math.inf}
            parts[name] = pack_json(**values)
