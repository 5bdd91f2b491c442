"""Decides whether a slice may serve, given a switch's kills. The daemon and the client both use it."""

from collections.abc import Iterable, Mapping
from typing import Any

from guardband.canonical_values import Spelling, same_value, spell_slice, without_hash
from guardband.json_lines import as_logged


class Kills:
    """The slices for which one switch is engaged. It never changes once made.

    `by` are the switch's fields, and `former` the lists of fields that it had before an edit.
    """

    def __init__(
        self,
        by: Iterable[str],
        engaged: Iterable[Mapping[str, str]] = (),
        spellings: Mapping[str, Spelling] | None = None,
        former: Iterable[Iterable[str]] = (),
    ) -> None:
        self.by, self.engaged = tuple(by), [dict(slice) for slice in engaged]
        self._former = [tuple(fields) for fields in former]
        # For each set of fields, the values that are stopped. `by` may have been edited since.
        self._stopped: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
        for slice in self.engaged:
            self._stopped.setdefault(tuple(slice), set()).add(tuple(slice.values()))
        shapes = (self.by, *self._stopped, *self._former)
        self._fields = {field for fields in shapes for field in fields}
        self._needs_a_field = all(shapes)
        self._spellings = {field: how for field, how in (spellings or {}).items() if field in self._fields}

    def names_no_field(self, slice: Mapping[str, object]) -> bool:
        """Whether the switch needs a slice, but `slice` contains none of the switch's fields."""
        return self._needs_a_field and self._fields.isdisjoint(slice)

    def allow(self, slice: Mapping[str, object]) -> bool:
        """Whether no kill covers this slice. Keys that are not fields of the switch are ignored.

        A caller may still send the old fields after `by` is edited. A slice that lacks a field is refused if
        the fields that it has could match a kill.
        """
        if not self._stopped:
            return True
        own = {field: as_logged(value) for field, value in slice.items() if field in self._fields}
        asked = spell_slice(own, self._spellings, strict=False)
        return not any(self._may_be_stopped(asked, *shape) for shape in self._stopped.items())

    def as_json(self) -> dict[str, Any]:
        """The constructor's arguments, as the daemon sends them to clients."""
        return {"by": self.by, "engaged": self.engaged, "spellings": self._spellings, "former": self._former}

    def _may_be_stopped(
        self, asked: Mapping[str, str], fields: tuple[str, ...], stopped: set[tuple[str, ...]]
    ) -> bool:
        """Whether the slice agrees, as far as it is given, with one of the `stopped` values of `fields`."""
        if all(field in asked for field in fields):
            values = tuple(asked[field] for field in fields)
            return values in stopped or tuple(map(without_hash, values)) in stopped
        # A kill's field that is no longer in `by` may have been renamed, so its value is compared with those
        # of the fields that were added to `by`.
        renamed = {asked[field] for field in self.by if field in asked and field not in fields}

        def agrees(field: str, value: str) -> bool:
            if field in asked:
                return same_value(asked[field], value)
            return field in self.by or not renamed or any(same_value(value, one) for one in renamed)

        return any(all(map(agrees, fields, values)) for values in stopped)
