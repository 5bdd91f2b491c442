"""`guardband replay`: judges files of past events, and prints the result or writes a report."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.options import DEFAULT_FILE, All, Json, RulesFile, parsed
from monitor.cli.output import print_json, say_prose
from monitor.cli.replay_input_files import Inputs, Labels, References, replay_files
from rules.core.errors import InputError

if TYPE_CHECKING:
    from monitor.engine.history.replay_recording import ReplayRecording


def replay(
    file: RulesFile = DEFAULT_FILE,
    inputs: Inputs = None,
    labels: Labels = None,
    references: References = None,
    report: Annotated[Path | None, typer.Option(help="Also write a report, as one HTML file.")] = None,
    history: Annotated[
        str | None,
        typer.Option(metavar="STEP", help="With --json, add each series' figure in each such interval."),
    ] = None,
    json: Json = False,
    everything: All = False,
    choose_columns: Annotated[bool, typer.Option("--choose-columns", hidden=True)] = False,
) -> None:
    """Judge the rules over history, storing and sending nothing.

    Example: guardband replay rules.yaml --input chat=march.csv --labels chat=ratings.csv
    """
    if choose_columns:
        from monitor.cli.choose_dataframe_columns import wait_for_frames

        wait_for_frames(file)
    recording = None if history is None else _interval_recording(history, json)
    if report:
        from monitor.cli.commands.report import check_target, save
        from monitor.engine.history.replay_recording import ReplayRecording
        from monitor.web.report import replayed, report_page

        check_target(report)
        charts = recording or ReplayRecording()
        outcome = replay_files(file, inputs, labels, charts, references)
        names = ", ".join(Path(given.split("=", 1)[-1]).name for given in (*(inputs or ()), *(labels or ())))
        save(report, report_page(replayed(outcome, charts), f"a replay of {names} under {file.name}"))
    else:
        outcome = replay_files(file, inputs, labels, recording, references)
    if json:
        print_json(outcome.as_json() | ({"history": recording.intervals()} if recording else {}))
        return
    from monitor.cli.status_tables import print_summary
    from monitor.presentation.commands.replay_period import period_note
    from rules.core.quantities import show_time

    print_summary(outcome.as_json(), everything, period_note(outcome))
    # A health alert is worded in the present tense, so a replay says when it applied.
    last_raised = {alert.message: alert.at for alert in outcome.health_alerts}
    for message, at in last_raised.items():
        say_prose(f"By {show_time(at)}: {message}" if at else message, colour="yellow")


def _interval_recording(step: str, json: bool) -> "ReplayRecording":
    from monitor.engine.history.replay_recording import ReplayRecording
    from rules.core.quantities import parse_duration

    if not json:
        raise InputError("--history needs --json; for charts, use --report")
    return ReplayRecording(parsed("the step of the history", parse_duration, step))
