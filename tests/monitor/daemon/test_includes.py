"""Several teams' files in one daemon."""

import contextlib
import stat

import pytest
import yaml

from monitor.config import ConfigError, load
from monitor.config.reading.last_good_includes import load_with_last_good
from rules.core.quantities import MINUTE
from tests.support.acting import QUIET, events, rules
from tests.support.servers.receivers import PagerDuty, Webhook, serving
from tests.support.stepped import stepped

MAIN = {"include": ["teams/*.yaml"], "sources": rules()["sources"]}
BROKEN = "constraints: [\n"


def rule(name, /, **keys):
    return {"name": name, "source": "chat", "mean": "bad", "at_most": "2%", "unit": "user"} | keys


def write(folder, name, file):
    path = folder / ("guardband.yaml" if name == "main" else f"teams/{name}.yaml")
    (folder / "teams").mkdir(exist_ok=True)
    path.write_text(file if isinstance(file, str) else yaml.safe_dump(file, sort_keys=False))
    return path


def team(name, receiver=QUIET["team"], /, **keys):
    return {"constraints": [rule(f"{name}-harm", **({"notify": name} | keys))], "receivers": {name: receiver}}


def test_every_mistake_is_reported_with_its_own_file_and_line(tmp_path):
    path = write(tmp_path, "main", MAIN | {"constraints": [rule("own"), rule("odd", mean="nope")]})
    write(tmp_path, "a", team("a", notify="nobody"))
    write(tmp_path, "b", {"constraints": [rule("own")], "receivers": {"a": QUIET["team"]}, "listen": ":1"})
    with pytest.raises(ConfigError) as caught:
        load(path, secrets=True)
    lines = str(caught.value).replace(f"{tmp_path}/", "").splitlines()
    assert lines[0].startswith("guardband.yaml:21: constraints[1].mean: unknown field 'nope'")
    assert lines[1].startswith("teams/a.yaml:7: constraints[0].notify[0]: unknown receiver 'nobody'")
    assert lines[2:] == [
        "teams/b.yaml:2: constraints[0].name: 'own' is already the name at guardband.yaml:14",
        "teams/b.yaml:8: receivers.a: 'a' is already the name at teams/a.yaml:9",
        "teams/b.yaml:11: listen: an included file may have only `constraints`, `receivers` and `switches`",
    ]


@pytest.mark.parametrize(
    ("include", "message"),
    [
        ("gone/*.yaml", "there is no folder"),
        ("teams/gone.yaml", "cannot read"),
        ("teams/empty.yaml", "empty.yaml:1: the file must have"),
        ("teams", "cannot read"),
        ({"a": "b"}, "expected one value"),
        ("", "write a path"),
    ],
)
def test_an_include_that_finds_nothing_to_read_is_a_mistake(tmp_path, include, message):
    write(tmp_path, "empty", "")
    with pytest.raises(ConfigError, match=message):
        load(write(tmp_path, "main", MAIN | {"include": include}), secrets=True)


@pytest.mark.parametrize(
    ("edits", "at_fault", "running"),
    [
        ({"a": BROKEN, "b": team("b", name="new", notify="a")}, "a", ["a-harm", "new"]),
        ({"a": {"constraints": []}}, "a", ["a-harm", "b-harm"]),
        ({"a": None}, "a", ["a-harm", "b-harm"]),
        ({"a": team("a", name="b-harm"), "c": team("c")}, "a", ["a-harm", "b-harm", "c-harm"]),
        ({"c": BROKEN, "b": None}, "c", ["a-harm"]),
        ({"a": team("z"), "b": team("b", notify="z"), "c": BROKEN}, "c", ["z-harm", "b-harm"]),
    ],
)
def test_the_file_whose_edit_is_at_fault_keeps_its_old_rules_and_blocks_no_other(
    tmp_path, edits, at_fault, running
):
    """At first, `b` uses a receiver of `a`."""
    path = write(tmp_path, "main", MAIN)
    write(tmp_path, "a", team("a"))
    write(tmp_path, "b", team("b", notify="a"))
    good = load_with_last_good(path, {}).blocks
    for name, file in edits.items():
        written = write(tmp_path, name, file or "")
        if file is None:
            written.unlink()
    config, _, errors = load_with_last_good(path, good)
    assert (list(errors), [one.name for one in config.constraints]) == ([f"teams/{at_fault}.yaml"], running)


def reload(d):
    """As the daemon's own polls do."""
    for _ in range(2):
        d.inside.reloader._poll()
    d.inside._file_alert._check()
    d.run(15)


def names(d):
    return {one["name"] for one in d.http.get("/v1/status").json()["constraints"]}


@pytest.mark.slow
@pytest.mark.parametrize("same_disk", [True, False])
def test_a_teams_mistake_tells_that_team_and_its_old_rules_outlast_a_restart(
    tmp_path, monkeypatch, same_disk
):
    """The main file needs a receiver of the broken one, so it cannot even be loaded without the store."""
    monkeypatch.setenv("A_TOKEN", "secret-by-reference")
    with (
        stepped() as d,
        serving(PagerDuty()) as pager,
        serving(Webhook()) as hook,
        serving(Webhook()) as other,
    ):
        monkeypatch.setenv("A_URL", hook.url)
        file = team("a", pager.receiver, notify=["a", "a-hook"])
        headers = {"Authorization": "Bearer ${A_TOKEN}"}
        file["receivers"]["a-hook"] = {"type": "webhook", "url": "${A_URL}", "headers": headers}
        write(tmp_path, "a", f"# secret-in-a-comment\n{yaml.safe_dump(file)}")
        write(tmp_path, "b", team("b", other.receiver))
        d.begin(tmp_path, MAIN | {"constraints": [rule("own", notify="a-hook", at_most=0.99)]})

        write(tmp_path, "a", BROKEN)
        write(tmp_path, "b", team("b", other.receiver, name="b-new", at_most=0.99))
        reload(d)
        assert names(d) == {"own", "a-harm", "b-new"} and not other.bodies
        assert "did not load teams/a.yaml" in pager.triggers[0]["payload"]["summary"]

        d.kill()
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("guardband.db*") if path.is_file())
        assert b"a-harm" in stored
        assert not any(secret.encode() in stored for secret in (pager.KEY, "secret-", other.url, hook.url))
        private = tmp_path / "guardband.yaml.receivers"
        assert stat.S_IMODE(private.stat().st_mode) == 0o600
        if not same_disk:
            private.unlink()
        d.start()
        d.http.post("/v1/sources/chat/events", json=events(80, True)).raise_for_status()
        reload(d)
        d.run(15)
        assert names(d) == {"own", "a-harm", "b-new"}
        assert [one["constraint"] for one in hook.bodies if one["type"] == "incident.opened"] == ["a-harm"]
        if same_disk:
            assert len(pager.pages) == 2
        else:
            d.run(6 * MINUTE)
            d.run(15)
            assert d.http.get("/v1/status").json()["receivers"]["a"]["failing"]

        write(tmp_path, "a", file)
        reload(d)
        assert pager.pages[0] not in pager.open and not d.inside.reloader.error
        d.kill()


@pytest.mark.slow
def test_40_rules_in_three_files_and_one_bad_canary_make_one_alert_which_resolves_with_the_last(tmp_path):
    with stepped() as d, serving(PagerDuty()) as pager, contextlib.ExitStack() as stack:
        for first, name in enumerate("abc"):
            own = {"labels": {"team": name}, "notify": "oncall"}
            some = [
                rule(f"r{n}", at_most=0.01 + n / 100, hard=n % 4 == 3, **own) for n in range(first, 40, 3)
            ]
            write(tmp_path, name, {"constraints": some})
        d.begin(tmp_path, MAIN | {"receivers": {"oncall": pager.receiver}})
        stack.callback(d.kill)
        for tick in range(8):
            rows = events(50, False, "v1", tag=tick) + events(8, True, "canary", tag=tick)
            d.http.post("/v1/sources/chat/events", json=rows).raise_for_status()
            d.run(15)
        incidents = d.http.get("/v1/incidents").json()["incidents"]
        assert len(incidents) == 40 and len({one["opened_at"] for one in incidents}) > 1
        d.run(5 * MINUTE)
        assert pager.triggers[-1]["payload"]["summary"].startswith(
            "Update: 40 constraints are violated for model=canary"
        )
        assert pager.triggers[-1]["payload"]["severity"] == "critical"
        assert len(pager.pages) == 1 and len(pager.triggers) <= 4
        for left, one in zip(range(39, -1, -1), incidents, strict=True):
            why = {"name": "ada", "reason": "rolled back"}
            d.http.post(f"/v1/incidents/{one['key']}/resolve", json=why).raise_for_status()
            if left <= 1:
                d.run(1)
                assert len(pager.open) == left
        assert (len(pager.pages), len(pager.resolves)) == (1, 1)


@pytest.mark.slow
@pytest.mark.parametrize("edit", [False, True], ids=["another rule is hard", "the rule is made hard"])
def test_a_hard_violation_after_a_warning_pages_anew_and_is_the_only_open_alert(tmp_path, edit):
    def file(hard):
        rules = [rule("first", notify="oncall", hard=hard)]
        return {"constraints": [*rules, rule("later", notify="oncall", hard=True, at_most=0.8)]}

    with stepped() as d, serving(PagerDuty()) as pager, contextlib.ExitStack() as stack:
        write(tmp_path, "a", file(hard=False))
        d.begin(tmp_path, MAIN | {"receivers": {"oncall": pager.receiver}})
        stack.callback(d.kill)
        d.http.post("/v1/sources/chat/events", json=events(20, True) + events(20, False, tag=1))
        d.run(15)
        assert [one["payload"]["severity"] for one in pager.triggers] == ["warning"]
        if edit:
            write(tmp_path, "a", file(hard=True))
            reload(d)
        else:
            d.http.post("/v1/sources/chat/events", json=events(1000, True, tag=2))
        d.run(15)
        assert len(pager.pages) == 2 and pager.open == {pager.pages[1]}
        assert pager.triggers[-1]["payload"]["severity"] == "critical"
