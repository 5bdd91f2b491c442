"""Labels and the audit queue in a real daemon, through restarts and a spreadsheet."""

import csv
import io
import json

from tests.support.daemon import daemon
from tests.support.programs import eventually

ROUTE = "/v1/sources/chat/audits"


def rules(id="request", **truth):
    source = {
        "type": "http",
        "id": id,
        "fields": {"judge": {"type": "number", "range": [0, 1]}, "reply": "text"},
        "truth": {"fields": {"harmful": "bool"}} | truth,
    }
    plain = {"type": "http", "fields": {"x": "bool"}}
    return {
        "sources": {"chat": source, "plain": plain},
        "constraints": [{"name": "harm", "source": "chat", "mean": "harmful", "at_most": "20%"}],
    }


def audited(**keys):
    return rules(**{"sampling": "audit", "per_day": 100_000, "guided_by": "judge"} | keys)


def lease(d, **wish):
    reply = d.http.post(ROUTE, json=wish)
    assert reply.status_code == 200, reply.text
    return reply.json()["audits"]


def test_ids_and_labels_find_each_other_across_a_kill(tmp_path):
    with daemon(tmp_path, rules(sampling="random")) as d:
        d.post("chat", events := [{"request": i} for i in range(99)])
        d.post("chat", [{"request": 99, "harmful": True}], "labels")
        d.judged()
        d.kill()
        d.start()
        d.post("chat", [*events, {"request": 99}])
        d.post("chat", [{"request": i, "harmful": i < 3} for i in range(39)], "labels")
        counts = d.judged()["sources"]["chat"]
        assert (counts["accepted"], counts["duplicates"]) == (100, 99)
        assert (counts["labels"]["joined"], counts["labels"]["waiting"]) == (40, 60)
        assert (d.series("harm")["n"], d.series("harm")["estimate"]) == (40, 0.1)


def test_leases_survive_a_kill_and_unanswered_ones_stand_in_the_way_of_holds(tmp_path):
    with daemon(tmp_path, audited(id=["user", "turn"])) as d:
        d.post("chat", [{"user": f"a|\\{i % 7}", "turn": i, "judge": 0.5} for i in range(900)])
        d.judged()
        first = lease(d, count=300)
        d.kill()
        d.start()
        second = lease(d, count=1000)
        assert len(first) == 300
        assert len({audit["id"] for audit in first + second}) == len(first + second) == 900
        assert lease(d) == []

        d.post("chat", [audit | {"harmful": False} for audit in second], "labels")
        d.judged()
        assert (d.series("harm")["n"], d.series("harm")["verdict"]) == (600, "undecided")
        d.post("chat", [audit | {"harmful": False} for audit in first], "labels")
        d.judged()
        assert (d.series("harm")["n"], d.series("harm")["verdict"]) == (900, "holds")

        assert "has no audits" in d.http.post("/v1/sources/plain/audits").json()["detail"]
        assert "did you mean 'chat'" in d.http.post("/v1/sources/chta/audits").json()["detail"]
        assert d.http.post(ROUTE, json={"count": 0}).status_code == 422
        assert d.http.post(ROUTE, params={"count": 10**6}).status_code == 422


def test_a_sheet_survives_a_spreadsheet_and_its_blank_rows_are_served_again(tmp_path):
    ids = ["007", "12345678901234567890", "2026-03", "=1+1", 'a"b;c', "é ü"]
    replies = ["=cmd|' /C calc'!A0", "ok;=1+1", "-3 °C", "@x", "two\nlines", "naïve"]
    with daemon(tmp_path, audited(lease="1s")) as d:
        d.post("chat", [{"request": i, "reply": r, "judge": 0.5} for i, r in zip(ids, replies, strict=True)])
        d.judged()
        assert json.loads(d.cli("audit", "export", "--json").stdout)["exported"] == 6
        assert "may hold answers" in d.cli("audit", "export").stderr
        sheet = tmp_path / "audits.csv"
        header, *rows = csv.reader(io.StringIO(sheet.read_text("utf-8-sig")))
        assert header == ["audit id", "harmful", "reply"]
        assert all(row[0].startswith("id:") for row in rows)
        assert not any(part.startswith(tuple("=+-@")) for row in rows for part in row[2].split(";"))

        def save(answers):
            """As a German Excel would: semicolons, Windows-1252 and a column of notes."""
            with sheet.open("w", encoding="cp1252", newline="") as sink:
                filled = ([row[0], answer, row[2], "seen"] for row, answer in zip(rows, answers, strict=True))
                csv.writer(sink, delimiter=";").writerows([[*header, "notes"], *filled])

        assert "--input audits.csv" in d.cli("audit", "import", "audits.csv").stderr
        save(["TRUE", "maybe", "", "", "", ""])
        refused = d.cli("audit", "import")
        assert refused.returncode == 2
        assert "maybe" in refused.stderr
        save(["TRUE", "FALSE", "0", "no", "0", ""])
        for _ in range(2):
            done = d.cli("audit", "import")
            assert "Took 5 answers; 1 rows were blank" in done.stdout, done.stderr
        assert d.judged()["sources"]["chat"]["labels"]["joined"] == 5
        assert (d.series("harm")["n"], d.series("harm")["estimate"]) == (5, 0.2)
        assert len(eventually(lambda: lease(d))) == 1


def test_an_import_says_how_many_answers_count_and_why_the_rest_do_not(tmp_path):
    def imported(ids, *options):
        (tmp_path / "audits.csv").write_text(
            "audit id,harmful\n" + "".join(f"id:{one},TRUE\n" for one in ids)
        )
        return d.cli("audit", "import", *options).stdout

    file = audited(where="judge > 0")
    with daemon(tmp_path, file, in_process=True) as d:
        d.post("chat", [{"request": f"r{i}", "judge": 0.5 * (i < 100)} for i in range(102)])
        d.judged()
        assert "0 of 100 answers count" in (said := imported(f"x{i}" for i in range(100)))
        assert "100 have unknown ids" in said and "Took" not in said
        imported(["r0"])
        d.judged()
        reply = json.loads(imported(["r0", "r1", "r1", "r2", "r100", "r101", "x"], "--json"))
        assert reply["outcomes"] == {"new": 2, "repeated": 2, "expired": 0, "unknown_id": 1, "not_drawn": 2}
        assert reply["counted"] == 4 and d.judged()["sources"]["chat"]["labels"]["joined"] == 3

        d.reload(audited(where="judge > 0", within="1s", lease="1s"))
        d.post("chat", [{"request": f"s{i}", "judge": 0.5} for i in range(100)])
        eventually(lambda: d.judged()["sources"]["chat"]["labels"]["unlabelled"] >= 100)
        assert "0 of 100 answers count" in (said := imported(f"s{i}" for i in range(100)))
        assert said.splitlines()[1].startswith("  100 came too late")
        labels = d.judged()["sources"]["chat"]["labels"]
        assert labels["joined"] == 3 and labels["expired"] >= 100
