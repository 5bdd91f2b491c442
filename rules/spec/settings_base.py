"""The base class and the helpers for every block of settings in the YAML file."""

import difflib
import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, GetJsonSchemaHandler, StringConstraints

from rules.spec.key_descriptions import key_descriptions


class Settings(BaseModel):
    """A block of the file. Attribute docstrings become its help in the JSON Schema."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        defer_build=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        hide_input_in_errors=True,
    )

    @classmethod
    def __get_pydantic_json_schema__(cls, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        schema = handler(core_schema)
        properties = handler.resolve_ref_schema(schema).get("properties", {})
        for key, description in key_descriptions(cls).items():
            if key in properties:
                properties[key]["description"] = description
        return schema


KeyPath = tuple[str | int, ...]
"""The keys and list indexes that lead to a value in the file."""


class UnknownName(NamedTuple):
    """A name that is used in the file, but not declared."""

    what: str
    """Such as `field` or `receiver`."""
    name: str


class Problem(NamedTuple):
    """A mistake in the file, and the keys that lead to it from the block that reports it."""

    path: KeyPath
    message: str
    depends_on: tuple[str, ...] = ()
    """Keys of the same block whose absence can cause this problem.

    If one of those keys is itself invalid, only its error is reported.
    """
    unknown_name: UnknownName | None = None
    """The undeclared name, if any. The problem is not reported if that name has an invalid declaration."""

    def under(self, *keys: str | int) -> "Problem":
        """The same problem, as the block that contains these keys reports it."""
        return self._replace(path=(*keys, *self.path))


def undeclared(path: KeyPath, what: str, name: str, known: Iterable[str], hint: str = "") -> Problem:
    """The problem that the value at `path` refers to a name that is not declared."""
    return Problem(path, unknown(what, name, known) + hint, unknown_name=UnknownName(what, name))


def nearest(name: str, known: Iterable[str]) -> str | None:
    """The name that was probably meant, if any is close."""
    return next(iter(difflib.get_close_matches(name[:100].lower(), known, n=1, cutoff=0.61)), None)


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    """Say that a name is unknown, and offer the nearest valid one."""
    names, name = sorted(known), name[:200]
    if meant := nearest(name, names):
        return f"unknown {what} {name!r}; did you mean {meant!r}?"
    return f"unknown {what} {name!r}; " + (f"choose from {', '.join(names)}" if names else "none is declared")


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$", max_length=100)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_list, json_schema_input_type=str | list[str])]

S = TypeVar("S", bound=Settings)


class Family(Mapping[str, type[S]], Generic[S]):
    """A registry of kinds, connectors or channels by name. A member is imported only when a file uses it."""

    def __init__(self, **members: str) -> None:
        self._members = members

    def __getitem__(self, name: str) -> type[S]:
        module, _, attribute = self._members[name].partition(":")
        member: type[S] = getattr(importlib.import_module(module), attribute)
        return member

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def unresolved(text: str) -> bool:
    """Whether a value still holds a `${...}` placeholder.

    Commands that send nothing run without their secrets, so format checks must accept such a value.
    """
    return "${" in text
