"""`guardband resolve`, `silence`, `silences`, `unsilence` and `resend`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from monitor.cli.client import DaemonClient, Token, Url
from monitor.cli.common import DEFAULT_FILE, File, Json, answer, slice_from

Who = Annotated[str, typer.Option("--name", envvar="GUARDBAND_NAME", help="Your name, for the audit log.")]
Reason = Annotated[str, typer.Option(help="Why, for the audit log.")]
Slice = Annotated[list[str] | None, typer.Option(metavar="FIELD=VALUE", help="A field of the slice.")]
Kill = Annotated[
    str | None,
    typer.Option(metavar="ID", help="Act only if this is still the kill; `switch list` shows its id."),
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what this would do.")]


class State(StrEnum):
    serving = "serving"
    awaiting_approval = "awaiting_approval"
    engaged = "engaged"


InState = Annotated[State | None, typer.Option(help="Act only if the slice's switch is still in this state.")]


def file_and(words: list[str]) -> tuple[Path, str]:
    """The file comes first, as in every command, and may be left out."""
    if len(words) > 2:
        raise typer.BadParameter(f"got {len(words)} arguments; write a slice as --slice FIELD=VALUE")
    return Path(words[0]) if len(words) == 2 else DEFAULT_FILE, words[-1]


def shown(slice: dict[str, str] | None) -> str:
    from rules.model.verdicts import show_slice

    return show_slice(slice or {}) or "-"


def side_effects(reply: dict[str, Any]) -> list[str]:
    """What an act does to other kills and what other silences still mute, in sentences."""
    kills = (
        ("withdraws", "The waiting kill on {} is withdrawn."),
        ("stays_engaged", "Switch {} stays engaged."),
    )
    lines = [
        words.format(f"{kill['switch']} ({shown(kill['slice'])})")
        for key, words in kills
        for kill in reply.get(key, ())
    ]
    return lines + [
        f"Silence {one['id']}, by {one['who']}, still mutes {one['constraint'] or 'every constraint'} "
        f"({shown(one['slice'])}) until {one['until']}."
        for one in reply.get("other_silences", ())
    ]


def planned(plan: dict[str, Any]) -> str:
    """The reply to a dry run."""
    kill, state = plan["expect"]["kill"], plan["expect"]["state"]
    options = f"--kill {kill} " * bool(kill) + f"--state {state}"
    lines = [
        f"Incident {one['key']}, {one['name']} ({shown(one['slice'])}), is resolved."
        for one in plan["resolves"]
    ]
    lines += side_effects(plan)
    head = "Nothing was done." + " If you go ahead:" * bool(lines)
    return "\n".join(
        [head, *(f"  {line}" for line in lines), f"To act only on what stands now, add {options}"]
    )


def resolve(
    words: Annotated[list[str], typer.Argument(metavar="[FILE] KEY", help="The incident's key.")],
    name: Who,
    reason: Reason,
    kill: Kill = None,
    state: InState = None,
    dry_run: DryRun = False,
    url: Url = None,
    token: Token = None,
    json: Json = False,
) -> None:
    """Close an incident, and start its series afresh. A switch that it engaged stays engaged.

    Example: guardband resolve 3f2a9c1e5b7d8a604c1f2e3d --name ada --reason "the labels were wrong"
    """
    file, key = file_and(words)
    client = DaemonClient(file, url, token, "admin")
    body = {"name": name, "reason": reason, "expect": {"kill": kill, "state": state}, "dry_run": dry_run}
    done = client.post(f"/v1/incidents/{quote(key, safe='')}/resolve", body)
    if dry_run:
        answer(done, json, planned(done))
    else:
        answer(
            done, json, " ".join([f"Resolved {done['name']} ({shown(done['slice'])}).", *side_effects(done)])
        )


def silence(
    words: Annotated[
        list[str], typer.Argument(metavar="[FILE] CONSTRAINT", help="Its name, or '*' for all.")
    ],
    duration: Annotated[str, typer.Option("--for", metavar="DURATION", help="How long, as in 2h.")],
    name: Who,
    reason: Reason,
    slice: Slice = None,
    url: Url = None,
    token: Token = None,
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


def silences(file: File = DEFAULT_FILE, url: Url = None, token: Token = None, json: Json = False) -> None:
    """List the silences in force.

    Example: guardband silences
    """
    found = DaemonClient(file, url, token).get("/v1/silences")
    if json or not found["silences"]:
        answer(found, json, "Nothing is silenced.")
    else:
        from monitor.cli.tables import print_silences

        print_silences(found["silences"])


def unsilence(
    words: Annotated[list[str], typer.Argument(metavar="[FILE] ID", help="The silence's id.")],
    name: Who,
    reason: Reason,
    url: Url = None,
    token: Token = None,
    json: Json = False,
) -> None:
    """End a silence early. Incidents that opened under it are told at the next tick.

    Example: guardband unsilence 9c1e5b7d8a60 --name ada --reason "the fix is out"
    """
    file, id = file_and(words)
    client = DaemonClient(file, url, token, "admin")
    ended = client.post(f"/v1/silences/{quote(id, safe='')}/end", {"name": name, "reason": reason})
    answer(ended, json, " ".join(["Ended.", *side_effects(ended)]))


def resend(
    name: Who,
    reason: Reason,
    file: File = DEFAULT_FILE,
    receiver: Annotated[str | None, typer.Option(help="Only this receiver's.")] = None,
    url: Url = None,
    token: Token = None,
    json: Json = False,
) -> None:
    """Send the notices that were given up once more. They keep their keys.

    Example: guardband resend --receiver team --name ada --reason "the channel is back"
    """
    body = {"receiver": receiver, "name": name, "reason": reason}
    result = DaemonClient(file, url, token, "admin").post("/v1/resend", body)
    answer(result, json, f"Notices queued again: {result['queued']}.")
