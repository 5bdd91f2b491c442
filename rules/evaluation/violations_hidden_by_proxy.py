"""The `proxy: CONSTRAINT` link: finds violations that their proxy constraint does not show."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Final, Literal

from rules.core.safe_text import sentences
from rules.model.constraint import Constraint
from rules.model.statuses_and_incidents import Status
from rules.wording.status_summaries import hidden_violation

HIDDEN: Final = "hidden_by_proxy"
HIDES: Final = "hides"


def flag_hidden(constraints: Sequence[Constraint], statuses: Sequence[Status]) -> list[Status]:
    """The statuses, with each violated series whose proxy holds flagged, and that proxy too.

    Flagged statuses are copies, because callers keep the originals and may pass them in again.
    """
    links = {constraint.name: constraint.proxy for constraint in constraints if constraint.proxy}
    if not links:
        return list(statuses)
    named: dict[str, list[Status]] = defaultdict(list)
    for status in statuses:
        named[status.name].append(status)
    copies: dict[int, Status] = {}  # by the `id` of the original

    def flag(status: Status, key: Literal["hidden_by_proxy", "hides"], other: str, sentence: str) -> None:
        details = copies.get(id(status), status).details
        if key not in details:
            details = details | {"summary": sentences(sentence, details.get("summary"))}
            details[key] = other
            copies[id(status)] = replace(status, details=details)

    for name, proxy_name in links.items():
        violated = [status for status in named[name] if status.verdict == "violated"]
        for truths, proxies in _matches(violated, named[proxy_name]):
            holding = [proxy for proxy in proxies if proxy.verdict == "holds"]
            if holding and not any(proxy.verdict == "violated" for proxy in proxies):
                for truth in truths:
                    flag(truth, HIDDEN, proxy_name, hidden_violation(truth, holding[0]))
                for proxy in holding:
                    flag(proxy, HIDES, name, hidden_violation(truths[0], proxy))
    return [copies.get(id(status), status) for status in statuses]


def _matches(truths: list[Status], proxies: list[Status]) -> Iterator[tuple[list[Status], list[Status]]]:
    """Series match when they agree on every field that both are sliced by."""
    if not truths or not proxies:
        return
    shared = [field for field in truths[0].slice if field in proxies[0].slice]
    matches: dict[tuple[str | None, ...], tuple[list[Status], list[Status]]] = defaultdict(lambda: ([], []))
    for side, statuses in enumerate((truths, proxies)):
        for status in statuses:
            matches[tuple(status.slice.get(field) for field in shared)][side].append(status)
    yield from (match for match in matches.values() if match[0])
