"""`guardband run`: the daemon's process, its signals and its start."""

import gc
import logging
import queue
import signal
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from monitor.cli.options import DEFAULT_FILE, RulesFile
from rules.core.errors import InputError

if TYPE_CHECKING:
    from monitor.api.server import Server

log = logging.getLogger(__name__)


def run(
    file: RulesFile = DEFAULT_FILE,
    replica: Annotated[
        str | None,
        typer.Option(
            envvar="GUARDBAND_REPLICA", help="This replica's name. Default: the host's name and port."
        ),
    ] = None,
    wait_for_store: Annotated[
        bool,
        typer.Option("--wait-for-store", help="Wait for the store instead of exiting. Sidecars need this."),
    ] = False,
    log_format: Annotated[
        Literal["json", "text"] | None, typer.Option(help="Default: text on a terminal, else JSON.")
    ] = None,
    log_level: Annotated[Literal["debug", "info", "warning", "error"], typer.Option()] = "info",
) -> None:
    """Take events, judge them at every tick, and act.

    It reloads on SIGHUP or when the file changes, and stops on SIGTERM or Ctrl-C.

    Example: guardband run guardband.yaml
    """
    signals: queue.SimpleQueue[int] = queue.SimpleQueue()  # unlike an Event, safe to use in a handler
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda caught, _: signals.put(caught))
    gc.disable()  # until start-up is over; see `_favour_requests`

    from monitor.config.reading.last_good_includes import load_before_store

    read_at, config = time.time(), load_before_store(file)

    from monitor.api.server import Server
    from monitor.daemon import logs

    logs.configure(log_format == "json" if log_format else not sys.stderr.isatty(), log_level)
    server = Server(config, replica)
    server.daemon.reloader.force_if_newer(read_at)
    try:
        server.listen()
        _favour_requests()
        while server.serving:
            if not server.daemon.ready:
                _start(server, wait_for_store)
            with suppress(queue.Empty):
                if signals.get(timeout=2) != signal.SIGHUP:
                    break
                server.daemon.reloader.force()
        else:
            log.error("the HTTP server has ended")
            raise typer.Exit(1)
    finally:
        server.stop()
    log.info("stopped")


def _start(server: "Server", wait_for_store: bool) -> None:
    from monitor.config import ConfigError

    try:
        server.daemon.open()
    except InputError as error:
        if not wait_for_store or isinstance(error, ConfigError):
            raise
        log.error("waiting for the store", extra={"cause": str(error)})
    else:
        server.daemon.start()
        log.info("ready", extra={"url": server.url, "store": str(server.daemon.database)})
        terminal = next((stream for stream in (sys.stderr, sys.stdout) if stream.isatty()), None)
        if terminal and (link := server.sign_in_link):
            print(f"To act from the dashboard, sign in with {link}", file=terminal, flush=True)


def _favour_requests() -> None:
    """Keep evaluation threads and the garbage collector from delaying HTTP requests for long."""
    sys.setswitchinterval(0.0002)  # each request waits this long for the GIL, several times
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
