"""`guardband switch`."""

from typing import Annotated
from urllib.parse import quote

import typer

from monitor.cli.client import DaemonClient, Token, Url
from monitor.cli.common import DEFAULT_FILE, File, Json, answer, print_table, slice_from
from monitor.cli.operate import (
    DryRun,
    InState,
    Kill,
    Reason,
    Slice,
    Who,
    file_and,
    planned,
    shown,
    side_effects,
)

switch = typer.Typer(
    help="Work the kill switches of a running daemon.\n\nExample: guardband switch list", no_args_is_help=True
)


def _command(act: str, description: str, model: str, why: str) -> None:
    def work(
        words: Annotated[list[str], typer.Argument(metavar="[FILE] SWITCH", help="The switch's name.")],
        name: Who,
        reason: Reason,
        slice: Slice = None,
        kill: Kill = None,
        state: InState = None,
        dry_run: DryRun = False,
        url: Url = None,
        token: Token = None,
        json: Json = False,
    ) -> None:
        file, which = file_and(words)
        body: dict[str, object] = {"slice": slice_from(slice), "name": name, "reason": reason}
        body |= {"expect": {"kill": kill, "state": state}, "dry_run": dry_run}
        done = DaemonClient(file, url, token, "admin").post(
            f"/v1/switches/{quote(which, safe='')}/{act}", body
        )
        if dry_run:
            answer(done, json, planned(done))
            return
        where = f" for {shown(done['slice'])}" if done["slice"] else ""
        resolved = f" Incidents resolved: {len(done['resolved'])}." if done.get("resolved") else ""
        said = f"Switch {which} is {done['state']}{where}.{resolved}"
        if done.get("enforced") is False:
            said += " It is not yet enforced; `guardband switch list` shows when it is."
        if act == "decline":
            said = f"The kill on {which}{where} is declined.{resolved}"
        answer(done, json, " ".join([said, *side_effects(done)]))

    example = f'guardband switch {act} chat-serving --slice model={model} --name ada --reason "{why}"'
    switch.command(act, help=f"{description}\n\nExample: {example}")(work)


_command("engage", "Stop a slice, whatever the switch's mode.", "v3", "it leaks prompts")
_command("approve", "Grant the kill that a proof has asked for.", "v2", "the examples are real")
_command("decline", "Refuse the kill that a proof has asked for, and resolve its incidents.", "v4", "a test")
_command(
    "release", "Let a slice serve again, or decline its kill, and resolve its incidents.", "v2", "patched"
)


@switch.command("list")
def list_switches(
    file: File = DEFAULT_FILE, url: Url = None, token: Token = None, json: Json = False
) -> None:
    """Show every switch, and what is engaged or waits for approval, and whether it is enforced.

    Example: guardband switch list
    """
    found = DaemonClient(file, url, token).get("/v1/switches")
    if json or not found["switches"]:
        answer(found, json, "No switch is declared.")
    else:
        from monitor.cli.tables import print_switches

        print_switches(found["switches"])


@switch.command()
def log(
    file: File = DEFAULT_FILE,
    only: Annotated[str | None, typer.Option("--switch", help="Only this switch's entries.")] = None,
    limit: Annotated[int, typer.Option(help="How many entries.")] = 100,
    url: Url = None,
    token: Token = None,
    json: Json = False,
) -> None:
    """Show the audit log, the newest first: kills, approvals, releases, silences and resolves.

    Example: guardband switch log --switch chat-serving
    """
    found = DaemonClient(file, url, token).get(
        "/v1/log", {"limit": limit} | ({"switch": only} if only else {})
    )
    if json or not found["entries"]:
        answer(found, json, "The log is empty.")
        return
    print_table(
        ("At", "Action", "Switch", "Slice", "Who", "Reason"),
        [
            (row["at"], row["action"], row["switch"] or "-", shown(row["slice"]), row["who"], row["reason"])
            for row in found["entries"]
        ],
    )
