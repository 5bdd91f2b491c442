"""`guardband switch`: lists, engages and releases kill switches, and shows the audit log."""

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

switch = typer.Typer(
    help="Operate the kill switches of a running daemon.\n\nExample: guardband switch list",
    no_args_is_help=True,
)


def _add_command(action: str, description: str, model: str, why: str) -> None:
    """Register one of the commands that change a switch. `model` and `why` fill in its example."""

    def command(
        words: Annotated[list[str], typer.Argument(metavar="[FILE] SWITCH", help="The switch's name.")],
        name: Who,
        reason: Reason,
        slice: SlicePairs = None,
        kill: KillId = None,
        state: InState = None,
        dry_run: DryRun = False,
        url: DaemonUrl = None,
        token: ApiToken = None,
        json: Json = False,
    ) -> None:
        from monitor.presentation.operator_replies import dry_run_outcome, switch_outcome

        file, switch_name = file_and(words)
        body: dict[str, object] = {"slice": slice_from(slice), "name": name, "reason": reason}
        body |= {"expect": {"kill": kill, "state": state}, "dry_run": dry_run}
        client = DaemonClient(file, url, token, "admin")
        reply = client.post(f"/v1/switches/{quote(switch_name, safe='')}/{action}", body)
        lines = dry_run_outcome(reply) if dry_run else [switch_outcome(action, switch_name, reply)]
        answer(reply, json, *lines)

    example = f'guardband switch {action} chat-serving --slice model={model} --name ada --reason "{why}"'
    switch.command(action, help=f"{description}\n\nExample: {example}")(command)


_add_command("engage", "Stop a slice, whatever the switch's mode.", "v3", "it leaks prompts")
_add_command("approve", "Grant the kill that a proof has asked for.", "v2", "the examples are real")
_add_command(
    "decline", "Refuse the kill that a proof has asked for, and resolve its incidents.", "v4", "a test"
)
_add_command(
    "release", "Let a slice serve again, or decline its kill, and resolve its incidents.", "v2", "patched"
)


@switch.command("list")
def list_switches(
    file: RulesFile = DEFAULT_FILE, url: DaemonUrl = None, token: ApiToken = None, json: Json = False
) -> None:
    """Show every switch, and what is engaged or waits for approval, and whether it is enforced.

    Example: guardband switch list
    """
    found = DaemonClient(file, url, token).get("/v1/switches")
    if json or not found["switches"]:
        answer(found, json, "No switch is declared.")
    else:
        from monitor.cli.status_tables import print_switches

        print_switches(found["switches"])


@switch.command()
def log(
    file: RulesFile = DEFAULT_FILE,
    only: Annotated[str | None, typer.Option("--switch", help="Only the entries about this switch.")] = None,
    limit: Annotated[int, typer.Option(help="How many entries.")] = 100,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Show the audit log, the newest first: kills, approvals, releases, silences and resolves.

    Example: guardband switch log --switch chat-serving
    """
    filters = {"limit": limit} | ({"switch": only} if only else {})
    found = DaemonClient(file, url, token).get("/v1/log", filters)
    if json or not found["entries"]:
        answer(found, json, "The log is empty.")
    else:
        from monitor.cli.status_tables import print_audit_log

        print_audit_log(found["entries"])
