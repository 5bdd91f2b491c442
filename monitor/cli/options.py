"""The arguments and options that several commands share."""

from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from monitor.model.slice_matching import split_pair
from rules.core.errors import InputError

DEFAULT_FILE = Path("guardband.yaml")
T = TypeVar("T")

RulesFile = Annotated[Path, typer.Argument(metavar="FILE", help="The configuration file.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
All = Annotated[bool, typer.Option("--all", help="Show every row, not only the worst.")]

# For the commands by which a person acts on a running daemon.
Who = Annotated[str, typer.Option("--name", envvar="GUARDBAND_NAME", help="Your name, for the audit log.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit log.")]
SlicePairs = Annotated[list[str] | None, typer.Option(metavar="FIELD=VALUE", help="A field of the slice.")]
KillId = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Act only if the slice's kill still has this id; see `switch list`."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what this would do.")]


class State(StrEnum):
    serving = "serving"
    awaiting_approval = "awaiting_approval"
    engaged = "engaged"


InState = Annotated[State | None, typer.Option(help="Act only if the slice's switch is still in this state.")]


def file_and(words: list[str]) -> tuple[Path, str]:
    """Split the arguments `[FILE] NAME`. The file comes first, as in every command, and is optional."""
    if len(words) > 2:
        raise typer.BadParameter(f"got {len(words)} arguments; write a slice as --slice FIELD=VALUE")
    return Path(words[0]) if len(words) == 2 else DEFAULT_FILE, words[-1]


def slice_from(given: list[str] | None) -> dict[str, str]:
    slice = {}
    for text in given or ():
        field, equals, value = split_pair(text)
        if not equals:
            raise typer.BadParameter(f"{text!r} is not FIELD=VALUE", param_hint="--slice")
        if field in slice:
            raise typer.BadParameter(
                "a field is given twice; act on one slice at a time", param_hint="--slice"
            )
        slice[field] = value
    return slice


def parsed(option: str, parse: Callable[[str], T], text: str) -> T:
    """An option's value. If it cannot be read, the error names the option."""
    try:
        return parse(text)
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
