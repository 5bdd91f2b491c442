"""`guardband check` and `schema`: validate the file of rules, and print its JSON Schema."""

from collections.abc import Iterator
from contextlib import closing, suppress
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.daemon_client import ApiToken, DaemonClient, DaemonUnreachable, DaemonUrl
from monitor.cli.options import DEFAULT_FILE, Json, RulesFile
from monitor.cli.output import print_json, say
from rules.core.errors import InputError

if TYPE_CHECKING:
    from monitor.config import Config
    from monitor.presentation.commands.reload_effects import ReloadEffect


def check(
    file: RulesFile = DEFAULT_FILE,
    connect: Annotated[bool, typer.Option("--connect", help="Also probe each source and the store.")] = False,
    send_test: Annotated[
        bool, typer.Option("--send-test", help="Send a test notice to each receiver.")
    ] = False,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Find every mistake in the rules. Exits 2 for a bad file, and 1 if a probe or a test notice fails.

    If the daemon is running, it also says what a reload would do to open incidents, evidence and switches.

    Example: guardband check rules.yaml --connect
    """
    from monitor.config.reading.loader import Loader
    from monitor.config.reading.warnings import warnings
    from monitor.presentation.phrases import counted

    loaded = Loader(file, secrets=send_test)
    config = loaded.config
    problems = [f"{loaded.files.place(path)}: {message}" for path, message in warnings(config)]
    problems += [f"{place}: {cause}, which `run` needs" for place, cause in loaded.files.missing_secrets()]
    probes = list(_probes(config)) if connect else []
    if send_test:
        from monitor.daemon.delivery.send_test import send_test as send

        probes += [(f"receiver {name}", ok, message) for name, ok, message in send(config)]
    effects = _preview(config, url, token, problems) if url or connect or _may_be_running(config) else None
    all_passed = all(ok for _, ok, _ in probes)
    if json:
        results = [{"name": name, "ok": ok, "message": message} for name, ok, message in probes]
        reload = None if effects is None else [effect._asdict() for effect in effects]
        print_json({"ok": all_passed, "warnings": problems, "probes": results, "reload": reload})
    else:
        for problem in problems:
            say(f"warning: {problem}", colour="yellow")
        for name, ok, message in probes:
            say(f"{'ok' if ok else 'FAILED'}: {name}: {message}", colour=None if ok else "red")
        for effect in effects or ():
            say(f"on reload: {effect.message}.", colour="yellow")
        if effects == []:
            say("A reload would leave the running daemon's evidence, incidents and switches as they are.")
        counts = {"source": config.sources, "constraint": config.constraints, "receiver": config.receivers}
        listed = ", ".join(counted(len(some), what) for what, some in counts.items())
        say(f"{file} is valid: {listed}.", colour="green")
    raise typer.Exit(0 if all_passed else 1)


def _may_be_running(config: "Config") -> bool:
    """Whether a daemon may be running on this file's store."""
    from monitor.store.database import Database

    if config.shared_store:
        return True
    with suppress(InputError), Database.of(config) as database:
        return bool(database.file and database.file.exists())
    return False


def _preview(
    config: "Config", url: str | None, token: str | None, warnings: list[str]
) -> "list[ReloadEffect] | None":
    """What a reload would do. None if no daemon answers, which is an error only if `url` was given."""
    from monitor.reports.reload_preview import preview

    try:
        client = DaemonClient(config.path, url, token)
        running = client.request("GET", "/v1/outline", timeout=60 if url else 5)
        return preview(running, config, client.get("/v1/status"))
    except InputError as error:
        if url:
            raise
        if not isinstance(error, DaemonUnreachable):
            warnings.append(f"cannot tell what a reload would do: {error}")
        return None


def _probes(config: "Config") -> Iterator[tuple[str, bool, str]]:
    """For each feed that is read and for the store: its name, whether it works, and a message."""
    from connectors.deadline import Watched
    from connectors.otlp.settings import NEEDS_EXTRA, Otlp
    from connectors.source import Pulled, SourceError
    from monitor.store import probe

    feeds = {f"source {name}": source for name, source in config.sources.items()}
    for key, (name, truth) in config.feeds_of_truth.items():
        feeds[f"labels of {key}"] = config.sources[name].labels(truth)
    for name, feed in feeds.items():
        if isinstance(feed, Pulled):
            try:
                with closing(Watched(feed, config.folder)) as reader:
                    yield name, True, reader.probe()
            except (SourceError, InputError) as error:
                yield name, False, str(error)
        elif isinstance(feed, Otlp):
            try:
                import_module("connectors.otlp.export_requests")
                yield name, True, "the otlp extra is installed"
            except ImportError:
                yield name, False, NEEDS_EXTRA
    try:
        yield "store", True, probe(config)
    except InputError as error:
        yield "store", False, str(error)


def schema() -> None:
    """Print the file's JSON Schema, for editors.

    Example: guardband schema > guardband.schema.json
    """
    from monitor.config.json_schema import json_schema

    print_json(json_schema())
