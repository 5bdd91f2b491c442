"""What every channel must do, and each one's own format."""

import base64
import contextlib
import logging
import socket
import time
from dataclasses import replace
from email.utils import formatdate

import pytest
import standardwebhooks
from hypothesis import given
from hypothesis import strategies as st

from alerting import RECEIVERS
from alerting.receiver import Failure, explain
from alerting.template import checked, fill
from rules.core.safe_text import one_line
from tests.support.acting import actions, incident, notice, send
from tests.support.servers.receivers import HANG, LOST, pagerduty, slack, webhook

SECRET = "whsec_" + base64.b64encode(b"a key of thirty-two bytes, no more").decode()
JOB = {"metadata": {"name": "retrain"}, "spec": {"template": {"spec": {"containers": [{"name": "train"}]}}}}
KEYS = {
    "slack": lambda url: {"webhook_url": url},
    "pagerduty": lambda url: {"url": url, "routing_key": "routing"},
    "alertmanager": lambda url: {"url": url},
    "webhook": lambda url: {"url": url},
    "kubernetes_job": lambda url: {"url": url, "namespace": "ml", "job": JOB},
    "kubernetes_scale": lambda url: {"url": url, "namespace": "ml", "deployment": "chat"},
}
HOSTILE = ["<!channel>", "<script>", "=1+1", 'a"b\n', "*bold* @here", "{{ key }}", "\x00\x1b[2J"]


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return notice(tmp_path_factory.mktemp("rules"))


def failure_of(kind, url, page, **more):
    keys = {"type": kind} | KEYS[kind](f"{url}/services/very-private-path") | more
    with pytest.raises(Failure) as caught:
        send(keys, replace(page, event="engaged"))
    assert "very-private-path" not in explain(caught.value, RECEIVERS[kind].model_validate(keys))
    return caught.value


@pytest.mark.parametrize("kind", RECEIVERS)
def test_a_channel_retries_what_may_pass_gives_up_on_the_rest_and_leaks_no_secret(kind, page, caplog):
    caplog.set_level(logging.DEBUG)
    with webhook() as service:
        for status, final in {500: False, 503: False, 429: False, 400: True, 404: True, 410: True}.items():
            service.always = status
            assert failure_of(kind, service.url, page).final == final
        service.always = (429, {"Retry-After": 2})
        assert failure_of(kind, service.url, page).wait == 2
        service.always, before = (307, {"Location": f"{service.url}/elsewhere"}), len(service.requests)
        assert failure_of(kind, service.url, page).final
        assert len(service.requests) == before + 1
        service.always = HANG
        assert not failure_of(kind, service.url, page, timeout="50ms").final
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert not failure_of(kind, f"http://127.0.0.1:{deaf.getsockname()[1]}", page).final
    assert "very-private-path" not in caplog.text


@pytest.mark.parametrize(
    ("status", "headers", "body", "wait"),
    [
        (503, lambda at: {"Retry-After": formatdate(at, usegmt=True)}, "", 600),
        (503, lambda at: {"Retry-After": formatdate(at - 900, usegmt=True)}, "", None),
        (503, lambda at: {"Retry-After": "soon"}, "", None),
        (503, lambda at: {"Retry-After": "9" * 400}, "", 3600),
        (403, lambda at: {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(at)}, "", 600),
        (429, lambda at: {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": 30}, "", None),
        (429, lambda at: {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(at - 599) * 1000}, "", None),
        (502, lambda at: {"X-RateLimit-Remaining": 9, "X-RateLimit-Reset": int(at)}, "", None),
        (403, lambda at: {"X-RateLimit-Remaining": 9}, "You have exceeded a secondary rate limit.", 60),
    ],
)
def test_a_service_that_throttles_is_left_alone_for_as_long_as_it_asks(page, status, headers, body, wait):
    with webhook() as service:
        service.always = (status, headers(time.time() + 600), body)
        failure = failure_of("webhook", service.url, page)
    assert not failure.final and failure.wait == (wait and pytest.approx(wait, rel=0.1))


def test_a_refusal_that_comes_with_the_state_of_a_rate_limit_is_still_final(page):
    with webhook() as service:
        service.always = (403, {"X-RateLimit-Remaining": 9}, "Resource not accessible by integration")
        assert failure_of("webhook", service.url, page).final


def test_a_conflict_passes_for_a_kill_that_was_done_only_if_the_file_says_so(page):
    kill = replace(page, subject="switch", event="engaged")
    with webhook() as hook:
        hook.always = 409
        send(hook.receiver, page)
        send(hook.receiver | {"already_done": [409]}, kill)
        with pytest.raises(Failure, match="409") as caught:
            send(hook.receiver, kill)
    assert caught.value.final


def test_a_page_says_what_where_how_sure_since_when_and_what_was_done(tmp_path):
    one = incident(
        actions=actions("retrain:nightly", "kill:serving"), details={"hidden_by_proxy": "judge-cap"}
    )
    with slack() as chat, pagerduty() as pager:
        send(chat.webhook, notice(tmp_path, one))
        send(pager.receiver, notice(tmp_path, one))
    for said in (chat.texts[0], str(pager.triggers[0])):
        assert "harm is violated for model=v2, region=eu: mean of bad is 7%, and must be at most 2%" in said
        assert "between 3.9% and 11.2%, on 2,000 events since 2025-12-31T23:50:00Z" in said
        for part in (
            "r1, r2",
            "switch serving for model=v2 is ENGAGED",
            "requested from nightly",
            "judge-cap still holds",
        ):
            assert part in said
        assert "https://wiki.example.com/harm" in said and "https://gb.example.com/incidents/a1" in said
    assert pager.triggers[0]["payload"]["severity"] == "critical"
    assert pager.triggers[0]["payload"]["summary"].endswith("[switch ENGAGED]")


@pytest.mark.parametrize("answers", [[], [503], [LOST], [None, 503], [None, LOST]])
@pytest.mark.parametrize("retried", [True, False])
def test_a_warning_that_becomes_critical_pages_anew_and_leaves_no_alert_behind(page, answers, retried):
    memo = {}
    with pagerduty() as pager:
        send(pager.receiver, replace(page, severity="warning"), memo)
        pager.answers += answers
        with pytest.raises(Failure) if answers else contextlib.nullcontext():
            send(pager.receiver, replace(page, event="updated"), memo)
        for severity in ("critical", "warning", "critical") if retried else ():
            send(pager.receiver, replace(page, event="updated", severity=severity), memo)
            assert pager.pages == [page.key, f"{page.key}-urgent"] and pager.open == {pager.pages[1]}
        send(pager.receiver, replace(page, event="closed"), memo)
    assert not pager.open


@pytest.mark.parametrize("value", HOSTILE)
def test_a_hostile_slice_value_stays_plain_text(tmp_path, value):
    page = notice(tmp_path, incident(region=value, examples=(value,)))
    shaped = {"body": {"text": "in {{ slice.region }}!", "region": "{{ slice.region }}"}}
    with slack() as chat, webhook() as hook:
        send(chat.webhook, page)
        send(hook.receiver | shaped, page)
    assert hook.bodies == [{"text": f"in {value}!", "region": value}]
    spelt = one_line(value, 80).replace("<", "&lt;").replace(">", "&gt;")
    holding = [block["text"] for block in chat.bodies[0]["blocks"] if spelt in block["text"]["text"]]
    assert [text["type"] for text in holding] == ["plain_text", "plain_text"]
    assert chat.bodies[0]["mrkdwn"] is False and "\n" not in chat.bodies[0]["text"]


def test_a_proof_with_one_bound_is_worded_as_on_the_dashboard(tmp_path):
    one = incident(proof=replace(incident().proof, upper=None))
    assert notice(tmp_path, one).facts["Proof"].startswith("3.9% or more, on 2,000 events")


def test_a_title_that_is_cut_still_says_that_the_switch_is_engaged(tmp_path):
    one = incident(estimate=None, details={"summary": "long " * 300}, actions=actions("kill:serving"))
    assert notice(tmp_path, one).title.endswith("… [switch ENGAGED]")


def test_a_long_multibyte_summary_and_a_megabyte_of_details_are_cut_and_delivered(tmp_path):
    details = {"summary": "語&🙂" * 700, "groups": "é" * 1_000_000}
    page = notice(
        tmp_path, incident(region="<" * 500, estimate=None, details=details, examples=("&" * 200,) * 5)
    )
    with slack() as chat, pagerduty() as pager, webhook() as hook:
        for keys in (chat.webhook, chat.bot, pager.receiver, hook.receiver):
            send(keys, page)
    assert len(chat.accepted) == 2 and "語" in pager.triggers[0]["payload"]["summary"]
    assert len(hook.requests[0].body) < 20_000


def test_a_slack_bot_keeps_one_thread_for_an_incident(tmp_path):
    memo = {}
    with slack() as chat:
        for event in ("opened", "reminder", "closed"):
            send(chat.bot, notice(tmp_path, incident(closed_why="recovered"), event), memo)
    assert [body.get("thread_ts") for body in chat.bodies] == [None, *["1700000000.000000"] * 2]


def test_a_slack_bot_reads_a_refusal_in_a_200(page):
    with slack() as chat, pytest.raises(Failure, match="channel_not_found") as caught:
        send(chat.bot | {"channel": "C9"}, page)
    assert caught.value.final


@pytest.mark.parametrize("error", ["ratelimited", "fatal_error", "team_added_to_org"])
def test_a_slack_bot_retries_a_passing_error_in_a_200(page, error):
    with slack() as chat, pytest.raises(Failure, match=error) as caught:
        chat.handle = lambda request: (200, {"ok": False, "error": error})
        send(chat.bot, page)
    assert not caught.value.final


@pytest.mark.parametrize("token", ["fetched-token", "fetched-token\n\x00"])
def test_a_token_from_a_login_is_in_no_error(page, token):
    with webhook() as hook, pytest.raises(Failure) as caught:
        hook.handle = lambda request: (
            (200, {"access_token": token}) if request.path == "/login" else (401, request.headers)
        )
        send(hook.receiver | {"login": {"url": f"{hook.url}/login", "username": "u", "password": "p"}}, page)
    assert "fetched-token" not in str(caught.value)


def test_the_standardwebhooks_package_verifies_our_signature(tmp_path):
    with webhook() as hook:
        send(hook.receiver | {"secret": SECRET}, notice(tmp_path, incident(region="Zürich")))
    (request,) = hook.requests
    assert (
        standardwebhooks.Webhook(SECRET).verify(request.body, request.headers)["slice"]["region"] == "Zürich"
    )
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(SECRET).verify(request.body.replace(b"v2", b"v1"), request.headers)


def test_a_placeholder_keeps_its_type_and_a_missing_one_is_null():
    values = {"proof": {"n": 9}, "slice": {"model": "v2"}}
    body = ["{{proof.n}}", "n={{ proof.n }}", "{{ slice | json }}", "{{ slice.region }}", "{{ switch }}!", 1]
    assert fill(body, values) == [9, "n=9", '{"model":"v2"}', None, "!", 1]


@pytest.mark.parametrize("wrong", ["{{ constrant }}", "{{ proof.m }}", "{{ key | jsn }}", "{{ key.x }}"])
def test_a_wrong_placeholder_is_refused_with_the_nearest_one(wrong):
    with pytest.raises(ValueError, match="did you mean"):
        checked({"inputs": [wrong]})


@pytest.mark.slow
@given(st.text())
def test_no_value_changes_the_shape_of_a_body(value):
    assert fill({"a": ["<{{ slice.x }}>"]}, {"slice": {"x": value}}) == {"a": [f"<{value}>"]}
