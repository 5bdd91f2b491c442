"""`guardband init`: drafts a file of rules from a sample, and saves it."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.options import DEFAULT_FILE
from monitor.cli.output import say
from rules.core.errors import InputError


def init(
    sample: Annotated[
        str, typer.Argument(help="Events in CSV, JSON or Parquet; or a /metrics page, as a file or a URL.")
    ],
    labels: Annotated[
        str | None, typer.Option(metavar="FILE", help="The events' ground truth, by their id.")
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="FILE", help="Healthy events to compare with, such as a test set.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help=f"Where to save it. Default: {DEFAULT_FILE}.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace that file if it exists.")] = False,
) -> None:
    """Draft a commented file of rules from a sample of events.

    Example: guardband init events.csv --output rules.yaml
    """
    from monitor.scaffolding import draft

    target = output or DEFAULT_FILE
    text = draft(sample, target.parent, labels, reference).encode()
    try:
        with target.open("wb" if force else "xb") as file:
            file.write(text)
        note = f"Saved as {target}. Set the limits that you need, then run: guardband check {target}"
    except FileExistsError:
        note = f"{target} exists, and is left as it was; --force replaces it"
        if output:
            raise InputError(note) from None
    except OSError as error:
        raise InputError(f"cannot write {target}: {error.strerror}") from None
    sys.stdout.buffer.write(text)
    sys.stdout.flush()
    say(note, err=True)
