"""`guardband audit export` and `import`: audits as a spreadsheet, and their answers."""

from pathlib import Path
from typing import Annotated
from urllib.parse import quote, urlencode

import typer

from monitor.cli.daemon_client import ApiToken, DaemonClient, DaemonUrl
from monitor.cli.options import DEFAULT_FILE, Json, RulesFile
from monitor.cli.output import answer, say
from monitor.presentation.audit_import_summary import NONE_WAITING, import_summary
from rules.core.errors import InputError

audit = typer.Typer(
    help="Export audits to a spreadsheet, and import the answers.\n\nExample: guardband audit export",
    no_args_is_help=True,
)

AuditedSource = Annotated[str | None, typer.Option(help="The source. Default: the only one that has audits.")]
AuditedFeed = Annotated[
    str | None, typer.Option(help="One of its `truths`. Default: the only one that has audits.")
]


@audit.command()
def export(
    file: RulesFile = DEFAULT_FILE,
    out: Annotated[Path, typer.Option(help="The CSV file to write. It must not exist.")] = Path("audits.csv"),
    count: Annotated[int, typer.Option(min=1, max=10_000, help="The most audits to lease.")] = 100,
    slice: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=VALUE", help="Lease only audits of this slice.")
    ] = None,
    source: AuditedSource = None,
    feed: AuditedFeed = None,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Lease audits, and write them with an empty column for each truth field.

    Example: guardband audit export --count 50 --out monday.csv
    """
    from monitor.presentation import audit_sheet as sheet

    route = f"{_audits_route(file, source)}?{_query(feed, slice)}"
    client = DaemonClient(file, url, token, "review")
    try:
        # Create the file first, so that no lease is wasted on a file that cannot be written.
        # The byte order mark tells Excel that this is UTF-8.
        with out.open("x", encoding="utf-8-sig", newline="") as sink:
            audits = []
            try:
                leased = client.post(route, {"count": count})
                sink.write(sheet.written(audits := leased["audits"], leased["show"], leased["truth"]))
            finally:
                if not audits:
                    out.unlink()
    except FileExistsError:
        raise InputError(f"{out} exists, and may hold answers; choose another --out") from None
    except OSError as error:
        raise InputError(f"cannot write {out}: {error.strerror}") from None
    until = leased["leased_until"]
    result = {"exported": len(audits), "file": str(out) if audits else None, "leased_until": until}
    answer(
        result,
        json,
        f"Wrote {len(audits):,} audits to {out}, leased until {until}. "
        f"Fill in {', '.join(leased['truth'])}, then run: guardband audit import --input {out}"
        if audits
        else f"{NONE_WAITING}; nothing was written.",
    )


@audit.command("import")
def import_answers(
    file: RulesFile = DEFAULT_FILE,
    sheet: Annotated[Path, typer.Option("--input", help="The filled-in CSV file.")] = Path("audits.csv"),
    source: AuditedSource = None,
    feed: AuditedFeed = None,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Post the answers in an exported sheet. Blank rows stay in the queue, and a second import does no harm.

    Example: guardband audit import --input monday.csv
    """
    if file.suffix == ".csv":
        raise InputError(f"the first argument is the file of rules; pass the sheet as --input {file}")
    try:
        body = sheet.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {sheet}: {error.strerror}") from None
    route = f"{_audits_route(file, source)}/sheet?{_query(feed)}"
    client = DaemonClient(file, url, token, "review")
    taken = client.request("POST", route, content=body, headers={"content-type": "text/csv"})
    answer(taken, json, *import_summary(taken))
    if taken["rejected"] and not json:
        reasons = "; ".join(taken["reasons"])
        say(f"{taken['rejected']:,} rows were left out: {reasons}", colour="yellow", err=True)


def _query(feed: str | None, slice: list[str] | None = None) -> str:
    return urlencode({"feed": [feed] if feed else [], "slice": slice or []}, doseq=True)


def _audits_route(file: Path, source: str | None) -> str:
    if source is None:
        from monitor.config import load
        from monitor.config.audit_queues import audit_queues

        if not file.exists():
            raise InputError(f"there is no {file} to name the source; pass the file, or --source")
        audited = sorted({queue.source for queue in audit_queues(load(file, secrets=False))})
        if not audited:
            raise InputError(f"no source in {file} has `sampling: audit`")
        if len(audited) > 1:
            raise InputError(f"several sources have audits; pass --source with one of {', '.join(audited)}")
        source = audited[0]
    return f"/v1/sources/{quote(source, safe='')}/audits"
