"""A store from before the first release, which lacks some of what later stores of format 1 have."""

from tests.support.programs import ROOT

STORES = ROOT / "tests" / "monitor" / "store" / "stores"
WAITING = {"json": [{"id": "waiting", "user": "u0"}], "headers": {"Idempotency-Key": "waiting"}}
"""A post to `late` that was acknowledged, and not judged."""


def environment(pager):
    return {"KEY": pager.KEY, "URL": pager.receiver["url"]}
