"""`guardband status` and `incidents`: what a running daemon sees."""

import sys
import time
from contextlib import nullcontext, suppress
from typing import Annotated, Any

import typer

from monitor.cli.daemon_client import ApiToken, DaemonClient, DaemonUnreachable, DaemonUrl
from monitor.cli.options import DEFAULT_FILE, All, Json, RulesFile
from monitor.cli.output import print_json, say

_PAGE = 10_000  # the most incidents that the daemon returns in one reply


def status(
    file: RulesFile = DEFAULT_FILE,
    watch: Annotated[bool, typer.Option("--watch", help="Keep refreshing, until Ctrl-C.")] = False,
    every: Annotated[float, typer.Option(min=0.1, max=3600, help="Seconds between refreshes.")] = 5,
    everything: All = False,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Show a running daemon's verdicts, the worst first. Also its switches, silences and health alerts.

    Example: guardband status --watch
    """
    client = DaemonClient(file, url, token)
    if not watch:
        _show(client.get("/v1/status"), everything, json)
        return
    with suppress(KeyboardInterrupt):
        while True:
            _refresh(client, everything, json)
            time.sleep(every)


def _refresh(client: DaemonClient, everything: bool, json: bool) -> None:
    """If the daemon is unreachable, the error replaces the old verdicts and the watch goes on."""
    from monitor.cli.fit_to_terminal import screen

    try:
        found = client.get("/v1/status")
    except DaemonUnreachable as error:
        found = error
    with screen() if sys.stdout.isatty() and not json else nullcontext():
        if not json:
            say(time.strftime("As of %Y-%m-%dT%H:%M:%SZ", time.gmtime()), colour="bold")
        if isinstance(found, DaemonUnreachable):
            say(found, colour="red", err=json)
        else:
            _show(found, everything, json)


def _show(found: Any, everything: bool, json: bool) -> None:
    if json:
        print_json(found)
    else:
        from monitor.cli.status_tables import print_summary

        print_summary(found, everything)


def incidents(
    file: RulesFile = DEFAULT_FILE,
    only_open: Annotated[bool, typer.Option("--open", help="List only open incidents.")] = False,
    constraint: Annotated[str | None, typer.Option(help="Only the incidents of this constraint.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="The most to list. Default: 100, or all with --csv.")
    ] = None,
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV that is safe in a spreadsheet.")] = False,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """List a running daemon's incidents. The newest come first, with the keys that `resolve` takes.

    Example: guardband incidents --csv > incidents.csv
    """
    if csv and json:
        raise typer.BadParameter("choose one of --csv and --json")
    filters = {"state": "open" if only_open else "all"} | ({"constraint": constraint} if constraint else {})
    most = limit or (sys.maxsize if csv else 100)
    found = _fetch_incidents(DaemonClient(file, url, token), filters, most)
    if json:
        print_json({"incidents": found})
        return
    from monitor.cli.status_tables import print_incidents, print_incidents_csv

    if csv:
        print_incidents_csv(found)
    elif found:
        print_incidents(found, everything=True, keys=True)
    else:
        say("No incidents.")
    if len(found) == most and not limit:
        say(f"These are the newest {most}; --limit shows more.", err=True)


def _fetch_incidents(client: DaemonClient, filters: dict[str, str], most: int) -> list[dict[str, Any]]:
    # An incident that opens meanwhile shifts the pages, so another can come twice.
    by_key: dict[str, Any] = {}
    for offset in range(0, most, _PAGE):
        page = client.get("/v1/incidents", filters | {"offset": offset, "limit": min(_PAGE, most - offset)})
        by_key |= {one["key"]: one for one in page["incidents"]}
        if len(page["incidents"]) < _PAGE:
            break
    return list(by_key.values())
