"""`guardband demo`: shows a simulated regression being caught."""

import logging
import signal
from contextlib import suppress
from typing import Annotated

import typer


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Keep running, so that you can approve the kill.")
    ] = False,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: any free one.")] = None,
) -> None:
    """Watch a regression being caught and acted on. It needs no file, and sends nothing outside.

    Example: guardband demo --serve
    """
    from monitor.cli.demo_narration import running_demo

    logging.getLogger("monitor").setLevel(logging.ERROR)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), running_demo(port) as scenario:
        scenario.run_until_page()
        if serve:
            scenario.serve()
        scenario.finish()
