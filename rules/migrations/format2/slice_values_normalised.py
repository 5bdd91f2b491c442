"""Format 1 kept text as it came. Slices, groups, incidents and waiting rows now get the spelling of `spell`.

The evidence of separate series cannot be merged. If several stored values normalise to the same text, one of
them gets the new spelling and receives all later events. The others keep an old spelling until they expire.
"""

import re
import zlib
from collections.abc import Hashable, Mapping
from typing import Any, TypeVar

import orjson
import pyarrow as pa

from rules.core.frame import text
from rules.kinds.gap.constraint import Gap
from rules.kinds.gap.evidence import group_name
from rules.migrations.step_helpers import edit_arrays, matching
from rules.model.constraint import Constraint
from rules.spec.canonical_values import Spelling, spell, spell_slice, spellings_of
from rules.spec.source_schema import Schema

_ARROW_STREAM = b"\xff\xff\xff\xff"
_GROUP_VALUE = re.compile(r"(?:^|\|)((?:\\.|[^|\\])*)", re.DOTALL)
_PAGE = 1024  # series in one part of a `Columns`

K = TypeVar("K", bound=Hashable)
Key = tuple[str, ...]


def upgrade_source(parts: dict[str, bytes], schema: Schema, constraints: Mapping[str, Constraint]) -> None:
    for name in matching(parts, "join/*"):
        if parts[name].startswith(_ARROW_STREAM):
            parts[name] = respelt_frame(parts[name], spellings_of([schema]))


def upgrade_constraint(parts: dict[str, bytes], schema: Schema, constraint: Constraint) -> None:
    fields, spellings = constraint.slice_fields(schema), spellings_of([schema])
    keys = {series: new for series, (_, new) in changed_keys(parts, schema, constraint).items()}
    _replace(parts, "slices/keys/*", keys)
    incidents = {
        series: record | {"slice": spelt}
        for series, record in _records(parts, "incidents/*").items()
        if (spelt := spell_slice(record["slice"], spellings, strict=False)) != record["slice"]
    }
    _replace(parts, "incidents/*", incidents)
    if isinstance(constraint, Gap):
        _upgrade_groups(parts, constraint.gap.across, fields, spellings)
    if schema.version and (related := keys.keys() & _records(parts, "evidence/versions/*").keys()):
        _upgrade_lineage(parts, schema, {one: dict(zip(fields, keys[one], strict=True)) for one in related})


def respelt_frame(blob: bytes, spellings: Mapping[str, Spelling]) -> bytes:
    """An Arrow stream with its text fields respelt. Empty text marks an unusable label, and stays."""
    frame = original = pa.ipc.open_stream(blob).read_all()
    for at, column in enumerate(frame.schema):
        if column.type == pa.string() and spellings.get(column.name) in ("text", "version"):
            codes, values = text(frame, column.name)
            spelt = [value and (spell(value, spellings[column.name]) or None) for value in values]
            if spelt != values:
                absent = frame[at].is_null().to_numpy()
                cells = pa.array(spelt, pa.string()).take(pa.array(codes, mask=absent))
                frame = frame.set_column(at, column, cells)
    if frame is original:
        return blob
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, frame.schema) as writer:
        writer.write_table(frame)
    return bytes(sink.getvalue())


def changed_keys(
    parts: dict[str, bytes], schema: Schema, constraint: Constraint
) -> dict[int, tuple[Key, Key]]:
    """The old and new key of each series whose key changes. In a clash, one with an open incident wins."""
    fields, spellings = constraint.slice_fields(schema), spellings_of([schema])
    old = {series: tuple(key) for series, key in _records(parts, "slices/keys/*").items()}
    spelt = {series: _respelt(key, fields, spellings) for series, key in old.items()}
    new = _settled(old, spelt, preferred=set(_records(parts, "incidents/*")))
    return {series: (old[series], key) for series, key in new.items()}


def _upgrade_groups(
    parts: dict[str, bytes], across: Key, fields: Key, spellings: Mapping[str, Spelling]
) -> None:
    owners: list[float] = []
    for name in sorted(matching(parts, "evidence/groups/lines/*"), key=_page):
        edit_arrays({name: parts[name]}, name, lambda arrays: owners.extend(arrays["rows"]["owner"]))
    others = tuple(field for field in fields if field not in across)
    old = {line: (owners[line], name) for line, name in _records(parts, "evidence/groups/names/*").items()}

    def respelt(owner: float, name: str) -> str:
        if owner < 0:  # a control group is named by the rest of its slice, in JSON
            return (
                orjson.dumps(_respelt(orjson.loads(name), others, spellings)).decode()
                if name[0] == "["
                else name
            )
        values = [
            re.sub(r"(?s)\\(.)", r"\1", value)
            for value in _GROUP_VALUE.findall("|" * (name[:1] == "|") + name)
        ]
        values = [name] if len(across) == 1 else values
        return group_name(_respelt(tuple(values), across, spellings)) if len(values) == len(across) else name

    new = _settled(old, {line: (owner, respelt(owner, name)) for line, (owner, name) in old.items()}, set())
    _replace(parts, "evidence/groups/names/*", {line: name for line, (_, name) in new.items()})


def _upgrade_lineage(parts: dict[str, bytes], schema: Schema, slices: dict[int, dict[str, str]]) -> None:
    """A series' family is a checksum of its slice without the version, with values as a frame holds them."""

    def typed(name: str, value: str) -> str | float | None:
        kind = schema.all_fields[name].type
        return (
            None
            if not value
            else value
            if kind == "text"
            else float(value if kind == "number" else value == "true")
        )

    for series, slice in slices.items():
        _replace(parts, "evidence/versions/*", {series: slice[str(schema.version)] or "no version"})
        values = {name: typed(name, value) for name, value in slice.items() if name != schema.version}

        def put(arrays: dict[str, Any], at: int = series % _PAGE, values: object = values) -> None:
            arrays["rows"]["family"][at] = zlib.crc32(repr(values).encode())

        edit_arrays(parts, f"evidence/families/{series // _PAGE}", put)


def _respelt(key: Key, fields: Key, spellings: Mapping[str, Spelling]) -> Key:
    return tuple(spell_slice(dict(zip(fields, key, strict=True)), spellings, strict=False).values())


def _settled(old: dict[int, K], spelt: dict[int, K], preferred: set[int]) -> dict[int, K]:
    """Return the new name of each entry whose name changes, keeping all names distinct.

    If several entries normalise to the same name, a `preferred` one gets it. An entry that already had that
    name takes the winner's old name.
    """
    holders = {name: index for index, name in old.items()}
    new: dict[int, K] = {}
    taken: set[K] = set()
    for index in sorted(old, key=lambda index: (index not in preferred, old[index] != spelt[index], index)):
        name = spelt[index]
        if name not in taken and name != old[index]:
            new[index] = name
            if name in holders:
                new[holders[name]] = old[index]
        taken.add(name)
    return new


def _page(name: str) -> int:
    return int(name.rpartition("/")[2])


def _records(parts: dict[str, bytes], pattern: str) -> dict[int, Any]:
    return dict(item for name in matching(parts, pattern) for item in orjson.loads(parts[name]))


def _replace(parts: dict[str, bytes], pattern: str, values: Mapping[int, Any]) -> None:
    for name in matching(parts, pattern) if values else ():
        parts[name] = orjson.dumps([(at, values.get(at, old)) for at, old in orjson.loads(parts[name])])
