import pytest

from monitor.store.write_health import WriteHealth
from tests.support.harm import rules
from tests.support.programs import eventually
from tests.support.servers.receivers import pagerduty

pytestmark = pytest.mark.slow


def test_the_alert_of_a_failing_store_closes_after_a_restart(start, tmp_path, monkeypatch):
    with pagerduty() as pager:
        file = rules({}, {"notify": ["oncall"]}, receivers={"oncall": pager.receiver}) | {"lease": "1s"}
        d = start(file)
        with monkeypatch.context() as outage:
            outage.setattr(WriteHealth, "failure", "disk full")
            eventually(lambda: pager.open)
            d.stop()
        assert pager.open and list(tmp_path.rglob("*.alert-*"))
        start(file)
        eventually(lambda: not pager.open and not list(tmp_path.rglob("*.alert-*")))
