"""Says, in notices and in the status, whether the enforcers of a switch have carried out its kills."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from alerting.notice import Notice
from monitor.model.enforcer_delivery import EnforcerDelivery, EnforcerProgress
from monitor.model.kill import Kill
from monitor.presentation.notices import MAX_FACT, for_slice
from rules.core.safe_text import one_line

NOT_CALLED = "it has not been called; engage the slice again to call it"
OLDER_THAN_BY = "it is not called for a kill that is older than the switch's `by`"
_NOT_ENFORCED = "engaged, not yet enforced"
_MAX_NAMED_SLICES = 3


def kill_summary(kill: Kill, enforced: bool | None) -> str:
    """A kill's state in a few words. `enforced` is None if the kill has no enforcers."""
    if not kill.engaged:
        return "awaiting approval"
    return {True: "engaged and enforced", False: _NOT_ENFORCED, None: "engaged"}[enforced]


def with_enforcement(notice: Notice, kills: Iterable[tuple[Kill, list[EnforcerProgress]]]) -> Notice:
    """A notice that says how far these kills are enforced, with the unenforced ones first."""
    waiting, done = [], []
    for kill, enforcers in kills:
        what = f"switch {kill.switch}{for_slice(kill.slice)}"
        if behind := [one for one in enforcers if not one.enforced]:
            waiting.append(f"{what} is {_NOT_ENFORCED} by {_names(behind)}")
        elif enforcers:
            done.append(f"{what} is enforced by {_names(enforcers)}")
    if not waiting and not done:
        return notice
    fact = {"Enforcement": one_line("; ".join(waiting + done), MAX_FACT)}
    leading = {label: text for label, text in notice.facts.items() if label in ("Done", "Note")}
    return replace(
        notice,
        title=notice.title + (" [not yet enforced]" if waiting and notice.event != "closed" else ""),
        facts=leading | fact | notice.facts,
        data=notice.data | {"enforced": not waiting},
    )


def left_undone(deliveries: Sequence[EnforcerDelivery]) -> str:
    """The kills and then the releases that are failing, in sentences that each end with a space."""
    named = sorted(deliveries, key=lambda one: (one.event, one.id))[:_MAX_NAMED_SLICES]
    states = {"engaged": _NOT_ENFORCED, "released": "released, but may still be stopped"}
    sentences = [f"Switch {one.switch}{for_slice(one.slice)} is {states[one.event]}. " for one in named]
    if more := len(deliveries) - len(named):
        sentences.append(f"`guardband switch list` shows {more:,} more. ")
    return "".join(sentences)


def _names(enforcers: Sequence[EnforcerProgress]) -> str:
    return ", ".join(
        f"{one.receiver} ({one_line(one.error, 100)})" if one.error else one.receiver for one in enforcers
    )
