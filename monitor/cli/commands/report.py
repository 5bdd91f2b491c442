"""`guardband report`: saves a running daemon's report as an HTML file."""

import os
from pathlib import Path
from typing import Annotated

import typer

from monitor.cli.daemon_client import ApiToken, DaemonClient, DaemonUrl
from monitor.cli.options import DEFAULT_FILE, RulesFile
from monitor.cli.output import say
from rules.core.errors import InputError


def report(
    file: RulesFile = DEFAULT_FILE,
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("guardband-report.html"),
    url: DaemonUrl = None,
    token: ApiToken = None,
) -> None:
    """Save a daemon's report as one HTML file. It has the rules, verdicts, charts, incidents and actions.

    Example: guardband report --out march.html
    """
    check_target(out)
    save(out, DaemonClient(file, url, token).get("/v1/report")["html"])


def check_target(out: Path) -> None:
    """Check the path before any long work starts. The suffix keeps a typo from overwriting an input file."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"a report is an HTML file, so its name must end in .html, and {out} does not")
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise InputError(f"cannot write {out}: it needs a folder that exists and that you can write to")


def save(out: Path, html: str) -> None:
    try:
        out.write_text(html, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    say(f"Wrote {out}.", err=True)
