"""What health alerts and the status say when guardband's own file, store, sources or receivers fail."""

from collections.abc import Sequence

from monitor.config import Config
from monitor.config.reading.includes import MAIN

# Health alerts.
EVALUATION_FAILED = "guardband cannot judge source {source} ({error}), so nothing is being checked."
BATCHES_SET_ASIDE = (
    "{count:,} of source {source}'s batches could not be judged, and may hide a violation. "
    "They are kept, and tried again at each start and reload; the log has the cause."
)
FEED_UNREAD = "guardband cannot read the {feed} of source {source}: {error}"
RECEIVER_RECOVERED = "Notices to {receiver} are no longer failing."

# A source's `error` in the status, and the summary of its series.
EVIDENCE_UNREADABLE = "Its evidence cannot be read ({error})."
STORE_UNREADABLE = "The store cannot be read: {error}"
STORE_UNWRITABLE = "The store cannot be written: {error}"
NEVER_JUDGED = "It has not been judged yet."
NOT_JUDGED_FOR = "It has not been judged for {duration}."
TICK_AHEAD = "Its last tick lies {duration} ahead of this clock, so one of the two is wrong."
READER_FAILED = "Cannot read its {feed}: {error}"
CATCHING_UP = "The source is still catching up on its backlog."

# Clauses that stand for the `error` in those sentences.
NOT_ANSWERING = "it is not answering"
NO_PROGRESS = "no progress for {duration}"
NO_READ_FINISHED = "no read has finished for {duration}"
CONNECTOR_CRASHED = "the connector failed with {exception}"


def file_not_loaded(config: Config, file: str, error: str) -> str:
    if file == MAIN:
        return (
            f"guardband did not load its edited file ({error}), and goes on with the old rules. "
            "Correct the file, or a restart may fail; `guardband check` lists its mistakes."
        )
    running = "its old rules go on" if config.constraints_in(file) else "none of its constraints is running"
    return f"guardband did not load {file} ({error}), and {running}. `guardband check` lists its mistakes."


def store_failing(config: Config, replica: str, error: str) -> str:
    who = f"Replica {replica} of guardband" if config.shared_store else "guardband"
    why = f" ({error})" if error else ""
    return (
        f"{who} cannot write to its store{why}, so events are refused and nothing is being checked. "
        "Free its disk, or restore the database; it then recovers by itself."
    )


def receiver_failing(receiver: str, error: str, switches: Sequence[str], undone: str) -> str:
    """The message of the alert about a failing receiver, which enforces these `switches`.

    It starts with `undone`, the sentences about the kills and releases that the receiver is failing at.
    """
    risk = f", so switch {', '.join(switches)} may NOT BE ENFORCED" if switches else ""
    advice = "guardband keeps trying." if undone else "Once it is fixed, run `guardband resend`."
    return f"{undone}Notices to {receiver} are not getting through{risk} ({error}). {advice}"
