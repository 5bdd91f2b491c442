"""What was done about an incident, such as notifying a receiver or engaging a switch."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple


class Verb(StrEnum):
    NOTIFY = "notify"
    SILENCED = "silenced"
    """The receiver would have been notified, but a silence covers the incident."""
    RETRAIN = "retrain"
    COOLDOWN = "cooldown"
    """The retraining request waits for the receiver's cooldown to end."""
    KILL = "kill"
    APPROVAL_REQUESTED = "approval_requested"
    """The kill waits for a person's approval."""
    DRY_RUN = "dry_run"
    """The switch would have been engaged, but its mode is `dry_run`."""
    WITHHELD = "withheld"
    """The switch was not engaged, because the overflow series is not a slice that it can stop."""


class Action(NamedTuple):
    """In the store, the API and users' tests it is written `verb:target`, as in `kill:serving`."""

    verb: Verb
    target: str
    """The name of the receiver or the switch."""

    def __str__(self) -> str:
        return f"{self.verb}:{self.target}"

    @staticmethod
    def parse(text: str) -> "Action":
        verb, _, target = text.partition(":")
        return Action(Verb(verb), target)


def merge_actions(earlier: Iterable[Action], later: Iterable[Action]) -> tuple[Action, ...]:
    """A later action replaces an earlier one for the same purpose, as `retrain:x` replaces `cooldown:x`.

    The result lists notifications first, then retraining, then kills.
    """
    by_purpose = {_purpose(action): action for action in (*earlier, *later)}
    return tuple(sorted(by_purpose.values(), key=lambda action: _purpose(action)[0]))


def _purpose(action: Action) -> tuple[int, str]:
    """An incident has one action for each receiver to notify, one for retraining, and one for each switch."""
    if action.verb in (Verb.NOTIFY, Verb.SILENCED):
        return 0, action.target
    if action.verb in (Verb.RETRAIN, Verb.COOLDOWN):
        return 1, ""
    return 2, action.target
