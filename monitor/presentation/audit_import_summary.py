"""The messages about audits: that none is waiting, and how many imported answers count."""

from typing import Any

NONE_WAITING = "No audit is waiting, or today's budget is spent"

# Why some imported answers do not count. Each text is printed after the number of such answers.
_OUTCOMES = {
    "repeated": "answer an audit that had an answer already. It counts once.",
    "expired": "came too late: their audits have expired, after `truth.within`.",
    "unknown_id": "have unknown ids: of another source or store, mistyped, or expired long ago.",
    "not_drawn": "are about events that were not drawn for an audit.",
}


def import_summary(reply: dict[str, Any]) -> list[str]:
    given, counted = reply["accepted"], reply.get("counted")
    blank = f"{reply['blank']:,} rows were blank"
    if counted is None:
        return [f"Stored {given:,} answers; {blank}. The source is not being judged, so none counts yet."]
    lead = f"Took {given:,} answers; {blank}. All of them count."
    if counted < given or not given:
        lead = f"{counted:,} of {given:,} answers count; {blank}."
    found = reply["outcomes"]
    return [lead, *(f"  {found[name]:,} {why}" for name, why in _OUTCOMES.items() if found[name])]
