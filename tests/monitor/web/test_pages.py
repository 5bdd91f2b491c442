import csv
import html
import io
import json
import re
import shlex
import signal
import time

import httpx
import pandas as pd
import pytest

from monitor.web.rendering import render
from tests.support import every_kind
from tests.support.cli import guardband
from tests.support.daemon import daemon
from tests.support.harm import events, rules
from tests.support.programs import GUARDBAND, eventually, free_port, running
from tests.support.servers.postgres import postgres
from tests.support.servers.receivers import slack
from tests.support.terminal import terminal

pytestmark = pytest.mark.slow

HOSTILE = ["<!channel>", "<script>", "=1+1", 'a"b\nc', "x;=2+2", "\x1b[2J"]
TOKENS = [{"token": f"secret-{scope}", "scopes": [scope]} for scope in ("admin", "read", "ingest")]
ADA = {"name": "ada", "reason": "because"}


def text(reply):
    assert reply.status_code == 200, reply.text
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", reply.text)).split())


@pytest.fixture(scope="module")
def d(tmp_path_factory):
    """Six violated slices with hostile names, 120 healthy ones, and a receiver that does not answer."""
    config = rules(
        constraint={
            "by": ["region"],
            "hard": True,
            "kill": "s",
            "notify": ["team"],
            "runbook": "javascript:1",
        },
        switches={"s": {"mode": "approval", "by": ["region"]}},
        receivers={"team": {"type": "slack", "webhook_url": f"http://127.0.0.1:{free_port()}/secret-hook"}},
        tokens=TOKENS,
        evaluate_every="500ms",
    )
    with daemon(tmp_path_factory.mktemp("pages"), config, token="secret-admin") as started:
        rows = [row for region in HOSTILE for row in events(60, True, region=region)]
        started.post("chat", rows + [row for n in range(120) for row in events(3, region=f"r{n:03}")])
        started.judged()
        started.http.headers["Origin"] = started.url
        yield started


@pytest.fixture
def visitor(d):
    with httpx.Client(base_url=d.url, headers={"Origin": d.url}, trust_env=False, timeout=60) as http:
        yield http


def paths(d):
    keys = [one["key"] for one in d.get("/v1/incidents")["incidents"]]
    return [
        "/",
        "/constraints/harm",
        "/incidents",
        "/audit-log",
        "/report",
        *(f"/incidents/{key}" for key in keys),
    ]


def test_every_page_has_a_strict_policy_and_neither_secrets_nor_users_markup(d):
    eventually(lambda: "In each interval" in d.http.get("/constraints/harm").text)
    for path in paths(d):
        reply = d.http.get(path)
        policy = reply.headers["content-security-policy"]
        assert reply.status_code == 200 and "default-src 'none'" in policy and "unsafe" not in policy
        for forbidden in ("secret-", "<script>", "<!channel>", "\x1b", 'href="javascript', " style="):
            assert forbidden not in reply.text, (path, forbidden)
    assert "region=<script>" in text(d.http.get("/incidents"))


def test_no_page_or_form_opens_without_a_session(d, visitor):
    for path in [*paths(d), "/act/resolve?target=x"]:
        assert visitor.get(path, follow_redirects=True).url.path == "/sign-in"
    refused = visitor.post("/act/engage?target=s&slice=region=r001", data=ADA, follow_redirects=True)
    assert refused.url.path == "/sign-in" and "Nothing was done" in refused.text
    assert d.get("/v1/switches/s/allow", region="r001")["allow"]
    assert visitor.get("/v1/report").status_code == visitor.get("/v1/history").status_code == 401


def test_a_session_has_its_tokens_scope_and_opens_no_api(d, visitor):
    for refused in ("wrong", "secret-ingest", ""):
        assert visitor.post("/sign-in", data={"token": refused}).status_code == 403
    reply = visitor.post("/sign-in?back=//elsewhere.invalid", data={"token": "secret-read"})
    assert reply.next_request.url.host == "127.0.0.1" and "secret" not in reply.headers["set-cookie"]
    assert "violated" in text(visitor.get("/"))
    assert visitor.get("/v1/status").status_code == 401
    asked = visitor.post("/act/engage?target=s&slice=region=r001", data=ADA, follow_redirects=True)
    assert "the scope admin" in text(asked)
    assert d.get("/v1/switches/s/allow", region="r001")["allow"]

    until, signature = visitor.cookies["guardband_session"].split(".")
    visitor.cookies.clear()
    for forged in (f"{int(until) + 1}.{signature}", f"{until}.", "9" * 5000, "."):
        assert visitor.get("/", headers={"Cookie": f"guardband_session={forged}"}).status_code == 303


@pytest.mark.parametrize("origin", ["", "null", "http://127.0.0.1:1"])
def test_a_form_that_does_not_come_from_our_pages_does_nothing(d, origin):
    reply = d.http.post("/act/engage?target=s&slice=region=r002", data=ADA, headers={"Origin": origin})
    assert reply.status_code == 403 and d.get("/v1/switches/s/allow", region="r002")["allow"]


def test_a_refused_form_says_why_and_keeps_what_was_typed(d):
    reply = d.http.post("/act/silence?target=harm", data=ADA | {"duration": "soon"})
    assert reply.status_code == 400 and "is not a duration" in reply.text and 'value="because"' in reply.text
    for nameless in ({}, ADA | {"name": " \t"}, ADA | {"reason": " "}):
        assert d.http.post("/act/silence?target=harm", data=nameless | {"duration": "1h"}).status_code == 400


def test_resend_delivers_what_was_given_up(tmp_path):
    with slack() as chat:
        chat.always = 404
        config = rules(constraint={"notify": ["team"]}, receivers={"team": chat.webhook})
        config["receivers"]["team"]["give_up_after"] = "500ms"
        with daemon(tmp_path, config, in_process=True) as d:
            d.post("chat", events(100, True))
            link = eventually(lambda: re.search(r'href="\.([^"]*)">Resend<', d.http.get("/").text))[1]
            chat.always = None
            assert d.http.post(html.unescape(link), data=ADA, headers={"Origin": d.url}).status_code == 303
            eventually(lambda: chat.accepted and "failing" not in text(d.http.get("/")).lower())


def test_prose_shows_backticks_as_code_and_times_as_people_write_them():
    message = "`by` `<b>` at 2026-01-02T03:04:05Z"
    shown = render("refused.html", root="./", here="", signed_in=False, code=400, message=message)
    assert "<code>by</code> <code>&lt;b&gt;</code> at " in shown and "2026-01-02</span> 03:04:05 UTC" in shown


def test_declining_a_kill_that_someone_has_just_approved_does_not_release_it(d):
    which = {"target": "s", "slice": 'region=a"b\nc'}
    assert d.http.post("/act/approve", params=which, data=ADA).status_code == 303
    assert "approved this kill meanwhile" in d.http.post("/act/decline", params=which, data=ADA).text
    assert d.http.get("/v1/switches/s/allow", params={"region": 'a"b\nc'}).status_code == 403


def test_an_incident_whose_switch_is_a_dry_run_offers_to_engage_it(tmp_path):
    config = rules(constraint={"hard": True, "kill": "s"}, switches={"s": {"mode": "dry_run"}})
    with daemon(tmp_path, config, in_process=True) as d:
        d.post("chat", events(100, True))
        shown = d.http.get(f"/incidents/{d.judged()['incidents'][0]['key']}")
        assert "would have engaged s" in text(shown)
        link = html.unescape(re.search(r'href="\.\.([^"]*)">Engage s<', shown.text)[1])
        done = d.http.post(link, data=ADA, headers={"Origin": d.url}, follow_redirects=True)
        assert "Switch s is engaged" in text(done)
        assert d.http.get("/v1/switches/s/allow").status_code == 403


def test_slices_are_paged_worst_first_and_can_be_searched(d):
    def listed(**asked):
        table = d.http.get("/constraints/harm", params=asked).text.partition('id="slices"')[2]
        return [html.unescape(name) for name in re.findall(r'">region=([^<]*)</a>', table)]

    pages = [listed(page=number) for number in (1, 2, 3)]
    assert [len(page) for page in pages] == [50, 50, 26] and len(set().union(*pages)) == 126
    assert {*pages[0][:6]} == {*listed(search="violated")} and "<script>" in pages[0][:6]
    assert listed(search="R11") == [f"r11{n}" for n in range(10)]
    assert listed(search="nowhere") == []


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/constraints/hram", 404, "harm"),
        ("/constraints/harm?slice=region=never-seen", 200, "has no series now"),
        ("/constraints/harm?slice=region", 400, "slice=model=v2"),
        ("/constraints/harm?page=0", 400, "greater than"),
        ("/incidents/nothing", 404, "incident has this key"),
        ("/static/routes.py", 404, "no such file"),
        ("/v1/history?constraint=harm", 400, "slice=region=VALUE"),
        ("/v1/history?constraint=harm&slice=region=r001&last=soon", 422, "not a duration"),
    ],
)
def test_a_wrong_address_names_its_cause(d, path, status, words):
    reply = d.http.get(path)
    assert reply.status_code == status and words in reply.text


def test_history_gives_the_figures_of_the_status(d):
    points = eventually(
        lambda: d.get("/v1/history", constraint="harm", slice="region==1+1", last="1h")["points"]
    )
    now = d.series("harm", region="=1+1")
    assert points[-1]["verdict"] == now["verdict"] == "violated"
    for key in ("n", "estimate", "lower", "upper"):
        assert points[-1][key] == pytest.approx(now[key], rel=0.05)


def test_status_and_the_overview_show_switches_silences_and_failing_receivers(d):
    asked = {"target": "harm", "slice": "region=r005"}
    assert d.http.post("/act/silence", params=asked, data=ADA | {"duration": "1h"}).status_code == 303
    eventually(lambda: "Receiver team is failing" in text(d.http.get("/")))
    printed = d.cli("status").stdout
    assert re.search(r"s +approval +region==1\+1 +awaiting_approval", printed)
    assert re.search(r"harm +region=r005 +\S+ +ada +because", printed)
    assert "Receiver team is failing" in printed and "\x1b" not in printed and "secret-" not in printed
    (silence,) = d.get("/v1/silences")["silences"]
    d.http.post("/act/unsilence", params={"target": silence["id"]}, data=ADA)
    assert not d.get("/v1/silences")["silences"]


@pytest.mark.parametrize("columns", [60, 80, 120])
def test_a_terminal_of_any_width_shows_keys_and_times_whole(d, columns):
    with terminal("incidents", d.file, "--limit", 1, columns=columns) as read:
        shown = re.sub(r"\x1b\[\d*m", "", read())
    (one,) = d.get("/v1/incidents", limit=1)["incidents"]
    assert one["key"] in shown and one["opened_at"] in shown
    assert max(map(len, shown.splitlines())) <= columns


def test_watch_on_a_small_terminal_keeps_the_worst_in_sight(d):
    with terminal("status", d.file, "--watch", columns=100, lines=20) as read:
        frame = read("more lines").partition("\x1b[2J")[2].partition("more lines")[0]
    assert len(frame.splitlines()) < 20 and "\x1b[31mviolated" in frame and "As of" in frame


def test_incidents_as_csv_start_no_formula_however_the_cells_are_split(d):
    printed = d.cli("incidents", "--csv").stdout
    rows = list(csv.DictReader(io.StringIO(printed)))
    assert len(rows) == len(HOSTILE) == len(printed.splitlines()) - 1
    assert {"region==1+1", "region=<script>", 'region=a"b c'} <= {row["slice"] for row in rows}
    assert all(float(row["lower"]) > float(row["at_most"]) for row in rows)
    parts = [part for row in rows for cell in row.values() for part in cell.split(";")]
    assert not [part for part in parts if part.startswith(("=", "+", "-", "@"))]
    assert len(json.loads(d.cli("incidents", "--limit", 2, "--json").stdout)["incidents"]) == 2


def test_report_saves_a_daemons_file_and_overwrites_nothing_that_is_no_report(d):
    assert d.cli("report").returncode == 0
    saved = (d.folder / "guardband-report.html").read_text()
    assert all(words in saved for words in ("Audit log", "asked for approval", "Assumptions", "<style>"))
    for out in (d.file, "nowhere/out.html"):
        assert str(out) in guardband("report", "--out", out, cwd=d.folder, code=2).stderr
    assert "constraints" in d.file.read_text()


def test_an_empty_daemon_gives_a_command_that_works_and_watch_outlasts_the_daemon(tmp_path):
    config = rules(source={"time": "ts", "time_format": "epoch_ms"})
    with daemon(tmp_path, config) as d:
        shown = html.unescape(re.search(r"<pre.*?>(.*?)</pre>", d.http.get("/").text, re.DOTALL)[1])
        _, url, _, header, _, body = shlex.split(shown.replace("\\\n", ""))
        assert abs(json.loads(body)["ts"] / 1000 - time.time()) < 600
        assert d.http.post(url, content=body, headers=[header.split(": ")]).json()["accepted"] == 1
        d.http.post(url.removesuffix("?dry_run=true"), content=body, headers=[header.split(": ")])
        d.judged()
        assert "Send the first event" not in d.http.get("/").text

        log = tmp_path / "watch.log"
        with running(GUARDBAND, "status", d.file, "--watch", "--every", 0.2, log=log) as watch:
            eventually(lambda: "undecided" in log.read_text())
            d.stop()
            eventually(lambda: log.read_text().count("no answer from") > 1)
            watch.send_signal(signal.SIGINT)
            assert watch.wait(60) == 0


def test_while_the_store_is_down_the_overview_says_so_and_nothing_holds(tmp_path):
    with postgres() as server, daemon(tmp_path, rules(store=server.url()), in_process=True) as d:
        d.post("chat", events(2_000))
        eventually(lambda: "Every constraint holds" in text(d.http.get("/")))
        server.stop()
        shown = eventually(lambda: "The store is failing" in (page := text(d.http.get("/"))) and page)
        assert "Every constraint holds" not in shown and "Send the first event" not in shown
        assert "cannot be read" in text(d.http.get("/constraints/harm"))
        refused = d.http.get("/incidents")
        assert refused.status_code == 503 and "<h1>Not available" in refused.text
        server.start()


@pytest.mark.parametrize(("source", "opened"), [({}, "The incident opened"), ({"step": "id"}, "at step")])
def test_a_report_of_input_without_times_has_its_verdicts_and_incidents(tmp_path, source, opened):
    config = rules(source={"id": None} | source)
    config["constraints"].append({"name": "none-bad", "source": "chat", "never": "bad"})
    words = every_kind.replay_words(tmp_path, json.dumps(config), {"chat": pd.DataFrame(events(99, True))})
    printed = guardband(*words, "--json", "--report", tmp_path / "out.html").stdout
    assert printed == guardband(*words, "--json").stdout
    saved = (tmp_path / "out.html").read_text()
    assert "2 constraints are violated" in saved and opened in saved and "1970-" not in saved
    assert "all of the input" in saved


def test_a_report_charts_a_trainers_readings_by_step(tmp_path):
    config = {
        "sources": {"t": {"type": "http", "step": "step", "fields": {"price": "number", "cost": "number"}}},
        "constraints": [
            {"name": "price", "source": "t", "multiplier": {"of": "price", "excess": "cost - 25"}},
            {"name": "cost", "source": "t", "value": "cost", "at_most": 25},
        ],
    }
    log = pd.DataFrame({"step": range(0, 5_000, 10), "price": range(500), "cost": 40})
    words = every_kind.replay_words(tmp_path, json.dumps(config), {"t": log})
    guardband(*words, "--report", tmp_path / "out.html")
    saved = (tmp_path / "out.html").read_text()
    assert all(f"{title} by step" in saved for title in ("Multiplier", "Excess", "Value"))
    assert saved.count('class="drawn own"><path') >= 6 and "1970-" not in saved


@pytest.mark.parametrize(("limit", "shown"), [("20%", "12.5%"), (0.2, "0.125")])
def test_a_mean_is_shown_as_its_limit_was_written(tmp_path, limit, shown):
    config = {
        "sources": {"s": {"type": "http", "fields": {"score": "number"}}},
        "constraints": [{"name": "c", "source": "s", "mean": "score", "range": [0, 1], "at_most": limit}],
    }
    words = every_kind.replay_words(tmp_path, json.dumps(config), {"s": pd.DataFrame({"score": [0.125] * 9})})
    printed = guardband(*words).stdout
    assert shown in printed and f"at most {limit}" in printed
