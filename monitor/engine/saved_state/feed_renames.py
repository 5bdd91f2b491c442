"""Moves the saved state of a renamed feed of truth to its new name.

A renamed feed is recognised by the names of its fields.
"""

import json
import re
from collections.abc import Mapping
from typing import NamedTuple

from monitor.engine.join.all_label_joins import NAMED
from monitor.engine.join.kept.fields import labelled_name
from rules.evaluation.edits.detect_renames import renamed
from rules.spec.source_schema import Schema
from rules.state import Parts, pack_json, unpack_json
from rules.state.checkpoint_manifests import Checkpoint, is_manifest
from rules.state.errors import reading

FEEDS = "feeds"
"""The part with each feed's fields. A source that never had truth lacks it."""
_JOIN = re.compile(rf"(?:{re.escape(NAMED)}([^.]+)\.)?(random|outcome|weighted|audit)")
_LABELLED = re.compile(r"(@?)labelled(?:\.(.+))?")
_FOLDER = re.compile(r"^(join/kept/|join/|reference/)([^/]+)(?=/)")
_TABLES = {"join/state": ["truths"], "join/kept/state": ["ends", "kept"], "reference/state": ["counts"]}
"""By part, the JSON objects that have keys named after feeds."""


class FeedMove(NamedTuple):
    feeds: dict[str, str]
    """The new name of each renamed feed."""
    moved: dict[str, str]
    """The new name of each of their parts, whose contents stay the same."""
    changed: Parts


def feeds_part(schema: Schema) -> bytes:
    return pack_json(fields=_fields(schema))


def plan_move(stored: Mapping[str, bytes], schema: Schema) -> FeedMove | None:
    """Plan the changes to the saved parts for renamed feeds. Returns None if no feed was renamed."""
    if FEEDS not in stored:
        return None
    with reading(FEEDS):
        feeds = renamed(unpack_json(stored[FEEDS], "fields")["fields"], _fields(schema))
    if not feeds:
        return None
    checkpoint = Checkpoint()
    parts, changed = checkpoint.open(stored, schema, {}), Parts({FEEDS: feeds_part(schema)})
    names = {name: _FOLDER.sub(lambda found: found[1] + _renamed(found[2], feeds), name) for name in parts}
    moved = {old: new for old, new in names.items() if old != new}
    for name in _TABLES.keys() & parts.keys():
        state = json.loads(parts[name])
        for table in _TABLES[name]:
            # Beside the keys that start with @, those of `kept` are the names of fields.
            state[table] = {
                key if table == "kept" and key[0] != "@" else _renamed(key, feeds): value
                for key, value in state[table].items()
            }
        changed[name] = json.dumps(state).encode()
    sealed = checkpoint.seal(dict.fromkeys(moved) | dict.fromkeys(moved.values(), b""))
    return FeedMove(feeds, moved, changed | {name: one for name, one in sealed.items() if is_manifest(name)})


def _fields(schema: Schema) -> dict[str, str]:
    return {name: " ".join(sorted(truth.fields)) for name, truth in schema.feeds.items()}


def _renamed(stored_name: str, feeds: Mapping[str, str]) -> str:
    """The new stored name of a feed's join or labelled rows, or of those of a pair of feeds."""

    def feed(old: str | None) -> str:
        return "+".join(sorted(feeds.get(one, one) for one in (old or "").split("+")))

    if found := _JOIN.fullmatch(stored_name):
        return f"{NAMED}{new}.{found[2]}" if (new := feed(found[1])) else found[2]
    if found := _LABELLED.fullmatch(stored_name):
        return found[1] + labelled_name(feed(found[2]))
    return stored_name
