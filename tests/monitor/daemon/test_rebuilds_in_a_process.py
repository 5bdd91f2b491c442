"""A rebuild and the offending events in a real process, on both stores."""

import pytest

from tests.support import acting
from tests.support.programs import eventually

pytestmark = pytest.mark.slow


def test_a_real_daemon_on_either_store_keeps_the_incident_and_lists_its_events(start, store):
    def file(by):
        return acting.rules({}, "approval", {"by": ["model"]}, {"by": by}, store=store)

    d = start(file([]))
    d.post("chat", acting.events(300, False, region="us") + acting.events(80, True))
    (before,) = eventually(lambda: d.status()["incidents"])
    d.reload(file(["region"]))
    eventually(lambda: [one["n"] for one in d.status()["constraints"]] == [80, 300])
    (after,) = d.status()["incidents"]
    assert (after["key"], after["slice"]) == (before["key"], {"model": "v2", "region": "eu"})
    assert d.get(f"/v1/incidents/{after['key']}/events")["total"] == 80
