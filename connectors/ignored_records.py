"""Counts the records that a source ignored because they hold none of its fields."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

MAX_NAMES = 30
_MAX_NAME = 100
_MODEL_PREFIXES = ("gen_ai.", "llm.", "evaluation.")


@dataclass(frozen=True)
class Ignored:
    count: int = 0
    calls: int = 0
    """How many of them are evidently the model calls that the source is meant to read."""
    attributes: tuple[str, ...] = ()
    """A sample of the ignored records' attribute names. Their values are never kept."""

    def as_json(self) -> dict[str, Any]:
        return {"count": self.count, "calls": self.calls, "attributes": list(self.attributes)}

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> "Ignored":
        return cls(stored["count"], stored["calls"], tuple(stored["attributes"])) if stored else NONE_IGNORED

    def __add__(self, other: "Ignored") -> "Ignored":
        if not other.count:
            return self
        names = shortlist([*self.attributes, *other.attributes])
        return Ignored(self.count + other.count, self.calls + other.calls, names)

    def advice(self) -> str:
        return (
            "they hold no declared field, and were ignored. Point each field's `from` at an attribute that "
            f"they have, or leave them out with `skip`. They have {', '.join(self.attributes) or 'none'}"
        )


NONE_IGNORED = Ignored()


def shortlist(names: Iterable[str]) -> tuple[str, ...]:
    """At most `MAX_NAMES` names, with model attributes before those of HTTP requests and the like."""
    distinct = {name[:_MAX_NAME] for name in names}
    return tuple(sorted(distinct, key=lambda name: (not name.startswith(_MODEL_PREFIXES), name))[:MAX_NAMES])
