"""`guardband replay`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from monitor.cli.inputs import Inputs, Labels, References, files_by_source, given_references, progress_bar
from monitor.cli.options import DEFAULT_FILE, All, File, Json
from monitor.cli.output import print_json, say_prose

if TYPE_CHECKING:
    from monitor.engine.history.replay_intervals import IntervalRecording
    from monitor.engine.replay import Observer
    from monitor.engine.replay_all import ReplayOutcome


def replay(
    file: File = DEFAULT_FILE,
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
        from monitor.cli.frame_columns import wait_for_frames

        wait_for_frames(file)
    recording = None if history is None else _interval_recording(history, json)
    if report:
        outcome = _replay_with_report(file, inputs, labels, references, report, recording)
    else:
        outcome = replay_files(file, inputs, labels, recording, references)
    if json:
        print_json(outcome.as_json() | ({"history": recording.intervals()} if recording else {}))
        return
    from monitor.cli.tables import print_summary
    from monitor.reports.replay_period import period_note
    from rules.core.quantities import show_time

    print_summary(outcome.as_json(), everything, period_note(outcome))
    # A health alert is worded in the present tense, so a replay says when it applied.
    last_raised = {alert.message: alert.at for alert in outcome.health_alerts}
    for message, at in last_raised.items():
        say_prose(f"By {show_time(at)}: {message}" if at else message, colour="yellow")


def _interval_recording(step: str, json: bool) -> "IntervalRecording":
    from monitor.engine.history.replay_intervals import IntervalRecording
    from rules.core.errors import InputError
    from rules.core.quantities import parse_duration

    if not json:
        raise InputError("--history needs --json; for charts, use --report")
    try:
        return IntervalRecording(parse_duration(step))
    except ValueError as error:
        raise InputError(f"the step of the history: {error}") from None


def _replay_with_report(
    file: Path,
    inputs: list[str] | None,
    labels: list[str] | None,
    references: list[str] | None,
    out: Path,
    recording: "IntervalRecording | None",
) -> "ReplayOutcome":
    from monitor.cli.commands.report import check_target, save
    from monitor.engine.history.replay_intervals import IntervalRecording
    from monitor.web.report import replayed, report

    check_target(out)
    outcome = replay_files(file, inputs, labels, history := recording or IntervalRecording(), references)
    names = ", ".join(Path(given.split("=", 1)[-1]).name for given in (*(inputs or ()), *(labels or ())))
    save(out, report(replayed(outcome, history), f"a replay of {names} under {file.name}"))
    return outcome


def replay_files(
    file: Path,
    inputs: list[str] | None,
    labels: list[str] | None,
    observer: "Observer | None" = None,
    references: list[str] | None = None,
) -> "ReplayOutcome":
    from monitor.config import load
    from monitor.engine.replay_all import from_files, play
    from rules.core.errors import InputError

    config = given_references(load(file, secrets=False), references)
    if not inputs:
        raise InputError(f"name the events to judge, as in --input {next(iter(config.sources))}=events.csv")
    events, truth = files_by_source(config, inputs, "--input"), files_by_source(config, labels, "--labels")
    with progress_bar([path for paths in (*events.values(), *truth.values()) for path in paths]) as progress:
        return play(config, from_files(config, events, truth, progress), observer=observer)
