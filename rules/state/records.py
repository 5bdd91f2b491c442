"""Dataclasses as JSON records, under stored names that are independent of the attributes' names."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

from rules.state.errors import check_names, reading
from rules.state.migration import FORMAT, upgrade_record

T = TypeVar("T")


def _unchanged(value: Any) -> Any:
    return value


class Stored(NamedTuple):
    """An attribute whose value is converted to and from JSON. None is stored as null, without conversion."""

    attribute: str
    encode: Callable[[Any], Any] = _unchanged
    decode: Callable[[Any], Any] = _unchanged


def as_tuple(
    attribute: str, encode: Callable[[Any], Any] = _unchanged, decode: Callable[[Any], Any] = _unchanged
) -> Stored:
    """A tuple, stored as a list. `encode` and `decode` convert each of its items."""
    return Stored(attribute, lambda items: list(map(encode, items)), lambda items: tuple(map(decode, items)))


class RecordFormat(Generic[T]):
    """How one dataclass is stored. `fields` maps each stored name to its attribute, and must cover them all.

    `kind` names the record in errors, and its migration steps are the functions `upgrade_<kind>`. If `marked`
    is false, the record is written without a format number and counts as format 1, so that replicas which
    still use format 1 can read it.
    """

    def __init__(
        self, kind: str, cls: type[T], fields: Mapping[str, str | Stored], *, marked: bool = True
    ) -> None:
        self._kind, self._cls, self._marked = kind, cls, marked
        self._fields = {name: Stored(one) if isinstance(one, str) else one for name, one in fields.items()}
        attributes = {field.name for field in dataclasses.fields(cls)}  # type: ignore[arg-type]
        if differing := attributes ^ {field.attribute for field in self._fields.values()}:
            raise TypeError(f"{cls.__name__} and its RecordFormat differ in {sorted(differing)}")

    def nested(self, attribute: str) -> Stored:
        """An attribute of another record that holds one of these."""
        return Stored(attribute, self.encode, self.decode)

    def encode(self, value: T) -> dict[str, Any]:
        record: dict[str, Any] = {"format": FORMAT} if self._marked else {}
        for name, field in self._fields.items():
            held = getattr(value, field.attribute)
            record[name] = None if held is None else field.encode(held)
        return record

    def decode(self, record: Mapping[str, Any]) -> T:
        """Read a record of this format or an earlier one."""
        with reading(self._kind):
            record = upgrade_record(self._kind, record)
            check_names("key", record, self._fields, ["format"])
            return self._cls(
                **{
                    field.attribute: None if record[name] is None else field.decode(record[name])
                    for name, field in self._fields.items()
                }
            )
