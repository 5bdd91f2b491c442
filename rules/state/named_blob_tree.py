"""State as a tree of named blobs, called parts, so that the store writes only what changed."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

from rules.state.errors import check_names, reading

# A blob for each name, or None where the part is to be deleted.
Parts: TypeAlias = dict[str, bytes | None]

V = TypeVar("V")


def prefixed(prefix: str, parts: Mapping[str, V]) -> dict[str, V]:
    return {f"{prefix}/{name}": blob for name, blob in parts.items()}


def under(prefix: str, parts: Mapping[str, V]) -> dict[str, V]:
    """Undo `prefixed`, leaving out all other parts."""
    start = f"{prefix}/"
    return {name.removeprefix(start): blob for name, blob in parts.items() if name.startswith(start)}


def by_first_name(parts: Mapping[str, V]) -> dict[str, dict[str, V]]:
    """As `under`, for every prefix up to the first slash."""
    groups: dict[str, dict[str, V]] = {}
    for name, blob in parts.items():
        first, _, rest = name.partition("/")
        groups.setdefault(first, {})[rest] = blob
    return groups


def dump_all(**components: Any) -> Parts:
    """The changed parts of several components. Each keyword is the stored name of its component."""
    return {k: v for name, one in components.items() for k, v in prefixed(name, one.dump()).items()}


def load_all(parts: dict[str, bytes], /, **components: Any) -> None:
    """Give each component its parts. A part that belongs to none of them is an error."""
    prefixes = tuple(f"{name}/" for name in components)
    check_names("part", (name for name in parts if not name.startswith(prefixes)), ())
    for name, component in components.items():
        with reading(name):
            component.load(under(name, parts))


class Composite(ABC):
    """A component whose saved state is that of its own components."""

    @abstractmethod
    def components(self) -> dict[str, object]:
        """Everything that is saved, by its stored name. Each has `dump` and `load`."""

    def dump(self) -> Parts:
        """The parts that changed since the last call or `load`."""
        return dump_all(**self.components())

    def load(self, parts: dict[str, bytes]) -> None:
        """Resume, on a new object, from the newest dump of every part."""
        load_all(parts, **self.components())


class SinglePart(ABC):
    """A small component that is saved whole, as one part, whenever it has set `changed`."""

    changed = False

    @abstractmethod
    def to_blob(self) -> bytes: ...

    @abstractmethod
    def restore(self, blob: bytes) -> None: ...

    def dump(self) -> Parts:
        changed, self.changed = self.changed, False
        return {"all": self.to_blob()} if changed else {}

    def load(self, parts: dict[str, bytes]) -> None:
        check_names("part", parts, (), ["all"])
        if parts:
            self.restore(parts["all"])


class _Unused:
    def dump(self) -> Parts:
        return {}

    def load(self, parts: dict[str, bytes]) -> None:
        """The parts stay in the store."""


UNUSED = _Unused()
"""Takes the place of a component that the current settings do not need, but earlier ones may have saved."""
