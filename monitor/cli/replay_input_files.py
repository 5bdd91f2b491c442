"""Reads `--input`, `--labels` and `--reference`, and replays their files, for commands without a daemon."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from rules.core.errors import InputError

if TYPE_CHECKING:
    from monitor.config import Config
    from monitor.engine.replays.all_sources import ReplayOutcome
    from monitor.engine.replays.one_source import Observer

Inputs = Annotated[
    list[str] | None,
    typer.Option("--input", metavar="SOURCE=FILE", help="A source's events. Repeat it for more files."),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        "--labels", metavar="SOURCE=FILE", help="Ground truth. For one of `truths`, SOURCE.FEED=FILE."
    ),
]
References = Annotated[
    list[str] | None,
    typer.Option("--reference", metavar="SOURCE=FILE", help="A source's reference, in place of its own."),
]

_LARGE_INPUT = 50 << 20  # bytes; smaller input gets no progress bar


def files_by_source(config: "Config", given: list[str] | None, option: str) -> dict[str, list[Path]]:
    """Parse an option's `NAME=FILE` values into lists of files by name.

    A name is that of a source, or for `--labels` that of a feed of truth. `NAME=` may be left out when only
    one name is possible.
    """
    from rules.spec.settings_base import unknown

    names, what = list(config.sources), "source"
    if option == "--labels" and any(source.truths for source in config.sources.values()):
        names, what = list(config.feeds_of_truth), "feed"
    files: dict[str, list[Path]] = {}
    for text in given or ():
        name, equals, file = text.partition("=")
        if len(names) == 1 and name not in names and (not equals or Path(text).exists()):
            name, file = names[0], text
        elif not equals:
            raise InputError(f"{option} {text}: write {what.upper()}=FILE, with one of {', '.join(names)}")
        if name not in names:
            raise InputError(f"{option} {text}: {unknown(what, name, names)}")
        if option == "--labels" and name not in config.feeds_of_truth:
            raise InputError(f"{option} {text}: source {name} declares no `truth`")
        path = Path(file).expanduser()
        if not path.exists():
            raise InputError(f"{option} {text}: there is no such file")
        files.setdefault(name, []).append(path)
    return files


def given_references(config: "Config", given: list[str] | None) -> "Config":
    """The config with the files of `--reference`."""
    from monitor.engine.reference.read_files import with_references

    files = files_by_source(config, given, "--reference")
    if several := [name for name, paths in files.items() if len(paths) > 1]:
        raise InputError(f"--reference: source {several[0]} can have only one file")
    return with_references(config, {name: str(path.absolute()) for name, (path,) in files.items()})


@contextmanager
def progress_bar(paths: list[Path]) -> Iterator[Callable[[Path, float], None] | None]:
    """Yields a callback for the fraction of a file that has been read, or None if no bar is shown."""
    sizes = {path: path.stat().st_size for path in paths}
    if not sys.stderr.isatty() or sum(sizes.values()) < _LARGE_INPUT:
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    done = dict.fromkeys(paths, 0.0)
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Replaying", total=sum(sizes.values()))

        def report(path: Path, fraction: float) -> None:
            done[path] = fraction * sizes[path]
            bar.update(task, completed=sum(done.values()))

        yield report


def replay_files(
    file: Path,
    inputs: list[str] | None,
    labels: list[str] | None,
    observer: "Observer | None" = None,
    references: list[str] | None = None,
) -> "ReplayOutcome":
    from monitor.config import load
    from monitor.engine.replays.all_sources import from_files, play

    config = given_references(load(file, secrets=False), references)
    if not inputs:
        raise InputError(f"name the events to judge, as in --input {next(iter(config.sources))}=events.csv")
    events, truth = files_by_source(config, inputs, "--input"), files_by_source(config, labels, "--labels")
    with progress_bar([path for paths in (*events.values(), *truth.values()) for path in paths]) as progress:
        return play(config, from_files(config, events, truth, progress), observer=observer)
