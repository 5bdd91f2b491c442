"""The error for saved state that this version cannot read, and the checks that raise it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from rules.core.errors import InputError

_SHOWN = 5


class StateError(InputError):
    """Saved state is damaged, or not what this version writes. The message has names, and never values."""

    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"the saved state{path and f' at {path}'} {problem}")
        self.problem, self.path = problem, path


def safe_cause(error: Exception) -> str:
    """The message of a `StateError`, or the type of any other error, whose message may hold user data."""
    return str(error) if isinstance(error, StateError) else type(error).__name__


def check_names(
    what: str, found: Iterable[str], required: Iterable[str], optional: Iterable[str] = ()
) -> None:
    """Raise unless `found` has every required name, and no name that is neither required nor optional."""
    found, required = set(found), set(required)
    problems = [
        f"{verb} {what} {_listed(names)}"
        for verb, names in (
            ("lacks the", required - found),
            ("has the unknown", found - required - {*optional}),
        )
        if names
    ]
    if problems:
        raise StateError(" and ".join(problems))


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Turn any failure to read a part or record into a `StateError` whose path begins with its name."""
    try:
        yield
    except StateError as error:
        raise StateError(error.problem, f"{name}/{error.path}".strip("/")) from error.__cause__
    except MemoryError:
        raise
    except Exception as error:
        raise StateError(f"cannot be decoded ({type(error).__name__})", name) from error


def _listed(names: set[str]) -> str:
    more = f" and {len(names) - _SHOWN:,} more" if len(names) > _SHOWN else ""
    return ", ".join(map(repr, sorted(names)[:_SHOWN])) + more
