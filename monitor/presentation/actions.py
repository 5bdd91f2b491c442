"""Actions in words: as planned, as done, and as entries of the audit log."""

from rules.model.actions_taken import Action, Verb

_PLANNED = {
    Verb.NOTIFY: "Notify {}",
    Verb.SILENCED: "Send nothing to {}, since a silence applies",
    Verb.KILL: "Engage switch {}",
    Verb.APPROVAL_REQUESTED: "Ask for approval to engage {}",
    Verb.DRY_RUN: "Dry run of switch {}",
    Verb.WITHHELD: "Leave switch {} alone, since the overflow cannot be stopped",
    Verb.RETRAIN: "Ask {} to retrain",
    Verb.COOLDOWN: "Ask {} to retrain once its cooldown ends",
}

# In the order in which a notice lists them: the most serious first.
DONE = {
    Verb.KILL: "switch {} is ENGAGED, and stays so until a person releases it",
    Verb.APPROVAL_REQUESTED: "switch {} NEEDS APPROVAL; nothing is stopped yet",
    Verb.DRY_RUN: "switch {} would have been engaged, but is a dry run",
    Verb.WITHHELD: "switch {} was not engaged, because the overflow series has no single slice to stop",
    Verb.RETRAIN: "retraining was requested from {}",
    Verb.COOLDOWN: "retraining waits for the cooldown of {}",
}

# The wording of audit log actions, to follow the name of whoever acted. Actions that are not listed are shown
# unchanged.
LOG_ENTRIES = {
    "approval_requested": "asked for approval to engage",
    "approved": "approved and engaged",
    "withdrawn": "withdrew the request to engage",
    "declined": "declined to engage",
    "dry_run": "would have engaged",
    "withheld": "did not engage",
    "cooldown": "put off retraining",
    "resolved": "resolved the incident",
    "silenced": "silenced notices",
    "unsilenced": "ended a silence",
    "resent": "queued notices again",
}


def planned(action: Action) -> str:
    """An action as something that a daemon would do."""
    return _PLANNED[action.verb].format(action.target)
