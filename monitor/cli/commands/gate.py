"""`guardband gate`: passes or fails a rollout, from a daemon or from files of events."""

import os
from typing import Annotated

import typer

from monitor.cli.options import DEFAULT_FILE, Json, RulesFile, parsed, slice_from
from monitor.cli.output import COLOURS, print_json, say, say_prose
from monitor.cli.replay_input_files import Inputs, Labels, References, replay_files
from rules.core.errors import InputError

EXIT_CODES = {"holds": 0, "violated": 1}


def gate(
    file: RulesFile = DEFAULT_FILE,
    inputs: Inputs = None,
    labels: Labels = None,
    references: References = None,
    url: Annotated[
        str | None, typer.Option(help="Ask this daemon, in place of --input. Default: GUARDBAND_URL.")
    ] = None,
    token: Annotated[
        str | None, typer.Option(envvar="GUARDBAND_TOKEN", help="A token with `read` scope.")
    ] = None,
    slice: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Judge only this slice.")
    ] = None,
    wait: Annotated[
        str | None, typer.Option(metavar="DURATION", help="With --url: wait this long for a decision.")
    ] = None,
    json: Json = False,
) -> None:
    """Pass or fail a rollout. Exits 0 if every hard constraint holds, 1 if one is violated, 3 otherwise.

    Example: guardband gate --url http://127.0.0.1:9788 --slice model=v2 --wait 30m
    """
    from monitor.cli.status_tables import print_series, print_sources
    from rules.core.quantities import parse_duration

    chosen, period = slice_from(slice), ""
    if not inputs:
        url = url or os.environ.get("GUARDBAND_URL")
    asks_daemon = url and not (inputs or labels or references)
    replays = inputs and not (url or wait)
    if not (asks_daemon or replays):
        raise InputError("give either --input SOURCE=FILE, or --url URL with an optional --wait")
    if url:
        from monitor.cli.remote_gate import wait_for_gate

        seconds = parsed("--wait", parse_duration, wait) if wait else 0.0
        result = wait_for_gate(url, token, chosen, seconds)
    else:
        from monitor.engine import rollout_gate as judging
        from monitor.presentation.commands.replay_period import period_note

        outcome = replay_files(file, inputs, labels, references=references)
        result = judging.gate(outcome.config, outcome.statuses, chosen) | {"sources": outcome.sources}
        period = period_note(outcome)
    if json:
        print_json(result)
    else:
        if result["constraints"]:
            print_series(result["constraints"])
            say()
        if period:
            say_prose(period)
        print_sources(result.get("sources", {}))
        say(f"{result['verdict']}: {result['summary']}", colour=COLOURS[result["verdict"]])
    raise typer.Exit(EXIT_CODES.get(result["verdict"], 3))
