"""Decides what is kept of each field: its value, a hash of it, or nothing."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.decode import ids
from monitor.engine.join.columns import join_schema
from rules.core.frame import ID, REF, Frame, Mask, bucket_count, low_edge, with_columns
from rules.core.hashing import mixed
from rules.core.quantities import DAY
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.spec.source_schema import Field, Schema

MAX_TEXT = 200
"""Longer text is left out, unless its field has `keep: true`."""
MAX_DEFAULT = 30 * DAY


class Completeness(TypedDict):
    """How much is kept of one field, of `@events` or of `@labelled`."""

    setting: dict[str, Any]
    """Its entry in `KeptFields.settings`."""
    since: float
    """The time after which it is kept for all events."""
    until: float
    """The time of the latest event whose value of this field was too long to keep."""


def labelled_name(feed: str) -> str:
    """The name under which the labelled rows of this `Schema.feed` are stored.

    The same name with a leading @ is their key in `KeptFields.settings`.
    """
    return f"labelled.{feed}" if feed else "labelled"


class KeptFields:
    """The settings for keeping one source's events. `constraints` are those on that source."""

    def __init__(self, source: Schema, constraints: Iterable[Constraint]) -> None:
        self.source, fields, constraints = source, source.all_fields, list(constraints)
        readers = [*map(source.narrowed, source.feeds), *(rule.narrowed(source) for rule in constraints)]
        self.by_feed = {schema.feed: schema for schema in readers if schema.truth}
        """The source's schema narrowed to each feed of truth, and to each pair that a constraint reads."""
        longest = max((rule.reach(source) for rule in constraints), default=0.0)
        self.duration = min(longest, MAX_DEFAULT) if source.keep_events is None else source.keep_events
        """For how many seconds events are kept, after their wait for labels."""
        units = {rule.unit for rule in constraints if isinstance(rule, Bounded)}
        self.hashed = frozenset(name for name in fields if name in units and fields[name].keep is None)
        self.left_out = frozenset(name for name in fields if fields[name].keep is False)
        self._shortened = {name for name, one in fields.items() if one.type == "text" and one.keep is None}
        read = units.union(*(rule.columns(source) for rule in constraints), [source.version])
        for truth in source.feeds.values():
            read.update(truth.where.names if truth.where else (), [truth.probability])
        self._unread = (self._shortened | self.left_out) & (source.event_fields.keys() - read)
        self._hidden = set(self.hashed | self.left_out)
        if any((fields[name].from_ or name) in source.id for name in self._hidden):
            self._hidden.add(REF)  # The id would give the field away.

    @cached_property
    def settings(self) -> dict[str, dict[str, Any]]:
        """The settings that determine what is stored for `@events`, each labelled feed and each field.

        When an entry changes, what was kept under the old one no longer counts as complete (see `continues`).
        """
        if not self.duration:
            return {}
        settings: dict[str, dict[str, Any]] = {"@events": {}}
        for feed, schema in self.by_feed.items():
            truth = schema.truth
            assert truth is not None
            settings[f"@{labelled_name(feed)}"] = {
                "sampling": truth.sampling,
                "where": truth.where and truth.where.normal,
                "otherwise": truth.otherwise,
                "probability": truth.probability,
            }
        return settings | {
            name: {"type": field.type, "from": field.from_, "hashed": name in self.hashed}
            for name, field in self.source.all_fields.items()
            if name not in self.left_out
        }

    def continues(self, name: str, earlier: Mapping[str, Any]) -> bool:
        """Whether data that was kept under the `earlier` setting is still usable.

        It is if the setting is unchanged, or if the field has only become hashed: a stored value can be
        hashed, but a hash cannot be turned back into a value.
        """
        setting = self.settings.get(name)
        return setting is not None and earlier in (setting, setting | {"hashed": False})

    def schema(self, fields: Mapping[str, Field], *own: str) -> pa.Schema:
        """The schema in which these fields and internal columns are stored."""
        buckets = [
            column(name)
            for name in fields
            if self.source.metrics.get(name) == "histogram"
            for column in (low_edge, bucket_count)
        ]
        hashes = [(_hash_column(name), pa.uint64()) for name in fields if name in self.hashed]
        return pa.schema([*join_schema(fields, *buckets, *own), *hashes])

    def withheld(self, frame: Frame, name: str) -> pa.ChunkedArray | pa.Array | None:
        """The values of a column that the kept events hash or leave out, with null in the other rows.

        Returns None if the kept events hold every value unchanged.
        """
        if name in self._hidden:
            return frame[name]
        long = self.too_long(frame, name)
        return None if long is None else pc.if_else(long, frame[name], None)

    def stored(self, frame: Frame) -> Frame:
        """The frame with only what may be kept."""
        columns: dict[str, Any] = {}
        for name, column in zip(frame.column_names, frame.columns, strict=True):
            if name in self.hashed and column.null_count < len(column):
                columns[_hash_column(name)] = _hashes(column.combine_chunks())
            if _field_of(name) in self._hidden and not name.endswith(_hash_column("")):
                columns[name] = pa.nulls(len(frame), column.type)
            elif (long := self.too_long(frame, name)) is not None:
                columns[name] = pc.if_else(long, None, column)
        return with_columns(frame, columns) if columns else frame

    def without_left_out(self, frame: Frame) -> Frame:
        """Stored rows, without the columns that give away a field with `keep: false`."""
        gone = self.left_out | self._hidden & {REF}
        return frame.select([name for name in frame.column_names if _field_of(name) not in gone])

    def without_unread(self, frame: Frame) -> Frame:
        """Blank the values that are not kept, such as long text, in the fields that no constraint reads."""
        unread = self.stored(frame.select([name for name in frame.column_names if name in self._unread]))
        return with_columns(frame, dict(zip(unread.column_names, unread.columns, strict=True)))

    def shown(self, frame: Frame) -> Frame:
        """Stored rows as readers get them. Today's settings also apply to rows that were stored earlier."""
        hashes = {name: frame[_hash_column(name)] for name in self.hashed.intersection(frame.column_names)}
        frame, columns = self.stored(frame), {}
        for name, earlier in hashes.items():
            both = pc.coalesce(earlier, frame[_hash_column(name)]).combine_chunks()
            columns[name] = _shown_as(both, frame[name].type)
        if REF in self._hidden and REF in frame.column_names:
            columns[REF] = _shown_as(frame[ID].combine_chunks(), pa.string())
        return with_columns(frame, columns).drop_columns([_hash_column(name) for name in hashes])

    def with_hashes(self, frame: Frame, name: str, rows: Mask) -> Frame:
        """The frame with this field as readers get it in these rows, if it is kept as a hash."""
        if name not in self.hashed or not rows.any():
            return frame
        shown = _shown_as(_hashes(frame[name].combine_chunks()), frame[name].type)
        return with_columns(frame, {name: pc.if_else(rows, shown, frame[name])})

    def too_long(self, frame: Frame, name: str) -> pa.ChunkedArray | None:
        """The rows in which this column is left out for its length, or None if there surely are none."""
        if name not in self._shortened or (pc.max(pc.binary_length(frame[name])).as_py() or 0) <= MAX_TEXT:
            return None
        return pc.greater(pc.utf8_length(frame[name]), MAX_TEXT)


def _field_of(column: str) -> str:
    """The field of a column: `x` for `x@low`. An internal column such as `@key` maps to itself."""
    return column.partition("@")[0] or column


def _hash_column(name: str) -> str:
    return f"{name}@hash"


def _hashes(column: pa.Array) -> pa.Array:
    if column.type == pa.string():
        encoded = column.dictionary_encode()
        return ids.hashed(encoded.dictionary).take(encoded.indices)
    values = column.to_numpy(zero_copy_only=False) + 0.0  # which makes -0 and 0 the same
    return pa.array(mixed(values.view(np.uint64), 5), mask=np.isnan(values))


def _shown_as(hashes: pa.Array, type: pa.DataType) -> pa.Array:
    """Hashes as values of their field's type: hexadecimal text, or as many bits as a float holds exactly."""
    if type != pa.string():
        return pc.shift_right(hashes, pa.scalar(11, pa.uint64())).cast(pa.float64())
    digits = hashes.fill_null(0).to_numpy().astype(">u8").tobytes().hex().encode()
    texts = pa.Array.from_buffers(pa.binary(16), len(hashes), [None, pa.py_buffer(digits)])
    return pc.if_else(hashes.is_valid(), texts.cast(pa.string()), None)
