"""`guardband explain`: the causes of an incident, from a daemon or from a file."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from monitor.cli.daemon_client import ApiToken, DaemonClient, DaemonUrl
from monitor.cli.options import DEFAULT_FILE, Json, file_and
from monitor.cli.output import print_json, say, say_prose
from monitor.cli.replay_input_files import Inputs, Labels, References, replay_files
from rules.core.errors import InputError


def explain(
    words: Annotated[
        list[str] | None, typer.Argument(metavar="[FILE] [KEY]", help="The file, and an incident's key.")
    ] = None,
    inputs: Inputs = None,
    labels: Labels = None,
    references: References = None,
    constraint: Annotated[str | None, typer.Option(help="With --input: only this constraint.")] = None,
    url: DaemonUrl = None,
    token: ApiToken = None,
    json: Json = False,
) -> None:
    """Name the causes of an incident. Give the key of a daemon's incident, or events to replay.

    Example: guardband explain rules.yaml --input chat=march.csv --constraint harm
    """
    words = words or []
    notes: list[str] = []
    if inputs:
        if len(words) > 1:
            raise typer.BadParameter("give an incident's key or --input, not both")
        file = Path(words[0]) if words else DEFAULT_FILE
        incidents, notes = _replayed(file, inputs, labels, references, constraint)
    elif not words or labels or references or constraint:
        raise InputError("give a key from `guardband incidents`, or events to replay with --input FILE")
    else:
        file, key = file_and(words)
        incidents = [DaemonClient(file, url, token).get(f"/v1/incidents/{quote(key, safe='')}")]
    if json:
        print_json({"incidents": incidents} if inputs else incidents[0])
        return
    from monitor.presentation.incident_causes_and_doubts import all_causes, dated_title

    if not incidents:
        say("No violation was proved, so there is nothing to explain.")
    for index, incident in enumerate(incidents):
        if index:
            say()
        say(dated_title(incident), colour="bold")
        for line in all_causes(incident):
            say_prose(line)
    for note in notes:
        say_prose(note)


def _replayed(
    file: Path, inputs: list[str], labels: list[str] | None, references: list[str] | None, name: str | None
) -> tuple[list[dict[str, Any]], list[str]]:
    """Replay the files, and return the incidents and notes on how much input was read.

    The notes show when a lack of incidents or causes is due to missing events or columns.
    """
    from monitor.config import load
    from monitor.presentation.status_notes import source_counts
    from rules.spec.settings_base import unknown

    known = [rule.name for rule in load(file, secrets=False).constraints]
    if name is not None and name not in known:
        raise InputError(f"--constraint: {unknown('constraint', name, known)}")
    outcome = replay_files(file, inputs, labels, references=references)
    notes = []
    for source in {rule.source: None for rule in outcome.config.constraints if name in (None, rule.name)}:
        counts = outcome.sources[source]
        notes.append(f"{source}: {'; '.join(source_counts(counts))}.")
        if missing := counts.get("missing_columns"):
            notes.append(f"The input has no column for {', '.join(missing)}, so no cause can name that.")
    return [one.as_json() for one in outcome.incidents if name in (None, one.name)], notes
