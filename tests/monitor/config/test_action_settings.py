import pytest

from monitor.config import ConfigError
from monitor.daemon.delivery.send_test import send_test
from tests.support.acting import QUIET, UNUSED, configured, rules
from tests.support.servers.receivers import pagerduty, slack, webhook


def scaling(deployment):
    return {"edge": {"type": "kubernetes_scale", "url": UNUSED, "namespace": "ml", "deployment": deployment}}


MISTAKES = {
    "did you mean 'oncall'": rules(constraint={"notify": ["oncal"]}),
    "did you mean 'nightly'": rules(constraint={"retrain": "nighty"}),
    "did you mean 'serving'": rules(constraint={"kill": "servng"}),
    "cannot retrain; use webhook or kubernetes_job": rules(constraint={"retrain": "oncall"}),
    "cannot enforce": rules(switch={"enforce": "team"}),
    "also retrains": rules(constraint={"notify": "nightly"}),
    "'nightly' also retrains": rules(switch={"enforce": "nightly"}),
    "not sliced by it": rules(switch={"by": "user"}),
    "may serve another": rules(scaling("chat")),
    "unknown slice field 'region'": rules(scaling("chat-{{ slice.model }}-{{ slice.region }}")),
    "'serving' scales this Deployment too, by 'edge'": rules(
        scaling("chat") | {"twin": scaling("chat")["edge"]},
        switches={
            name: {"mode": "approval", "by": [], "enforce": by}
            for name, by in (("serving", "edge"), ("z", "twin"))
        },
    ),
    "releasing one would undo both": rules(
        scaling("chat"),
        switches={name: {"mode": "approval", "by": [], "enforce": "edge"} for name in ("serving", "b")},
    ),
    "either `webhook_url`, or `token` and `channel`": rules({"team": {"type": "slack", "token": "private"}}),
    "this is not a URL": rules({"team": {"type": "slack", "webhook_url": "private/hook"}}),
    "one line of ASCII": rules({"edge": QUIET["edge"] | {"headers": {"A": "private\nB: c"}}}),
    "24 random bytes": rules({"edge": QUIET["edge"] | {"secret": "private"}}),
    "did you mean 'constraint'": rules({"edge": QUIET["edge"] | {"body": {"a": "{{ constrant }}"}}}),
    "needs `metadata.name`": rules(
        {"nightly": {"type": "kubernetes_job", "url": UNUSED, "namespace": "ml", "job": {}}}
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_with_its_line_and_without_its_secret(tmp_path, message):
    with pytest.raises(ConfigError, match=r"guardband\.yaml:\d+") as caught:
        configured(tmp_path, MISTAKES[message])
    assert message in str(caught.value) and "private" not in str(caught.value)


def test_a_test_page_takes_the_real_route_and_neither_retrains_nor_enforces(tmp_path):
    with slack() as chat, pagerduty() as pager, webhook() as hook:
        chat.always = 404
        receivers = {"team": chat.webhook, "oncall": pager.receiver}
        receivers |= dict.fromkeys(("nightly", "edge", "unused"), hook.receiver)
        results = {name: result for name, *result in send_test(configured(tmp_path, rules(receivers)))}
    assert [name for name, (ok, _) in results.items() if not ok] == ["team"]
    assert "404" in results["team"][1] and "hookSecret" not in results["team"][1]
    assert "This is a test" in pager.triggers[0]["payload"]["summary"] and not hook.requests
