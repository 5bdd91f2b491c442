"""`guardband resolve`, `silence`, `silences`, `unsilence` and `resend`: act on incidents and notices."""

from typing import Annotated
from urllib.parse import quote

import typer

from monitor.cli.daemon_client import ApiToken, DaemonClient, DaemonUrl
from monitor.cli.options import (
    DEFAULT_FILE,
    DryRun,
    InState,
    Json,
    KillId,
    Reason,
    RulesFile,
    SlicePairs,
    Who,
    file_and,
    slice_from,
)
from monitor.cli.output import answer


def resolve(
    words: Annotated[list[str], typer.Argument(metavar="[FILE] KEY", help="The incident's key.")],
    name: Who,
    reason: Reason,
    kill: KillId = None,
    state: InState = None,
    dry_run: DryRun = False,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Close an incident, and reset its series' evidence. A switch that it engaged stays engaged.

    Example: guardband resolve 3f2a9c1e5b7d8a604c1f2e3d --name ada --reason "the labels were wrong"
    """
    from monitor.presentation.operator_replies import dry_run_outcome, resolve_outcome

    file, key = file_and(words)
    client = DaemonClient(file, url, token, "admin")
    body = {"name": name, "reason": reason, "expect": {"kill": kill, "state": state}, "dry_run": dry_run}
    done = client.post(f"/v1/incidents/{quote(key, safe='')}/resolve", body)
    lines = dry_run_outcome(done) if dry_run else [resolve_outcome(done)]
    answer(done, json, *lines)


def silence(
    words: Annotated[
        list[str], typer.Argument(metavar="[FILE] CONSTRAINT", help="Its name, or '*' for all.")
    ],
    duration: Annotated[str, typer.Option("--for", metavar="DURATION", help="How long, as in 2h.")],
    name: Who,
    reason: Reason,
    slice: SlicePairs = None,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Mute a constraint's notices for a while. Kills and retraining go on.

    Example: guardband silence harm --slice region=eu --for 2h --name ada --reason "fix is rolling out"
    """
    file, constraint = file_and(words)
    what = {"constraint": None if constraint == "*" else constraint, "slice": slice_from(slice)}
    body = what | {"duration": duration, "name": name, "reason": reason}
    made = DaemonClient(file, url, token, "admin").post("/v1/silences", body)
    answer(made, json, f"Silenced until {made['until']}. To end it sooner: guardband unsilence {made['id']}")


def silences(
    file: RulesFile = DEFAULT_FILE, url: DaemonUrl = None, token: ApiToken = None, json: Json = False
) -> None:
    """List the silences in force.

    Example: guardband silences
    """
    found = DaemonClient(file, url, token).get("/v1/silences")
    if json or not found["silences"]:
        answer(found, json, "Nothing is silenced.")
    else:
        from monitor.cli.status_tables import print_silences

        print_silences(found["silences"])


def unsilence(
    words: Annotated[list[str], typer.Argument(metavar="[FILE] ID", help="The silence's id.")],
    name: Who,
    reason: Reason,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """End a silence early. Incidents that opened under it are notified at the next tick.

    Example: guardband unsilence 9c1e5b7d8a60 --name ada --reason "the fix is out"
    """
    from monitor.presentation.operator_replies import unsilence_outcome

    file, id = file_and(words)
    client = DaemonClient(file, url, token, "admin")
    ended = client.post(f"/v1/silences/{quote(id, safe='')}/end", {"name": name, "reason": reason})
    answer(ended, json, unsilence_outcome(ended))


def resend(
    name: Who,
    reason: Reason,
    file: RulesFile = DEFAULT_FILE,
    receiver: Annotated[str | None, typer.Option(help="Only the notices to this receiver.")] = None,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Retry the notices whose delivery was given up. They keep their keys.

    Example: guardband resend --receiver team --name ada --reason "the channel is back"
    """
    body = {"receiver": receiver, "name": name, "reason": reason}
    result = DaemonClient(file, url, token, "admin").post("/v1/resend", body)
    answer(result, json, f"Notices queued again: {result['queued']}.")
