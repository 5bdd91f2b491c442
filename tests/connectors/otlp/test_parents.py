"""Fields from parent spans, and the instrumentations that teams use."""

import os
import random
import subprocess
import sys
import time

import pytest
import sqlalchemy as sa

from monitor.config import ConfigError
from monitor.store.idempotency_keys import receipts
from rules.core.quantities import HOUR, MINUTE
from tests.support.acting import NOW, configured
from tests.support.daemon import daemon
from tests.support.programs import ROOT, eventually
from tests.support.servers.postgres import postgres
from tests.support.stepped import stepped
from tests.support.telemetry.otlp import span, traces

GENAI = {"model": "gen_ai.request.model", "tokens": "gen_ai.usage.output_tokens"}
OPENINFERENCE = {"model": "llm.model_name", "tokens": "llm.token_count.completion"}


def rules(names=GENAI, **keys):
    fields = {
        "model": {"type": "text", "from": names["model"]},
        "tokens": {"type": "number", "from": names["tokens"]},
        "user": {"type": "text", "from": "parent.user.id"},
        "plan": {"type": "text", "from": "parent.gen_ai.workflow.name"},
        "error": {"type": "text", "from": "error.type"},
        "failed": "bool",
    }
    counted = {"source": "calls", "by": ["user", "plan"]}
    return {
        "sources": {"calls": {"type": "otlp", "version": "model", "fields": fields} | keys},
        "constraints": [
            counted | {"name": "errors", "mean": "failed and error is not null", "at_most": 0.9},
            {"name": "tokens", "source": "calls", "total": "tokens", "at_most": 1e9, "window": "1d"},
        ],
    }


def counts(status):
    rows = (one for one in status["constraints"] if one["name"] == "errors" and one["n"])
    return {tuple(one["slice"].values()): one["n"] for one in rows}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("instrumentation", "file"),
    [
        ("openinference", rules(OPENINFERENCE, convention="openinference", complete_within="1s")),
        ("openllmetry", rules(complete_within="1s")),
    ],
)
def test_each_openai_call_counts_once_with_its_user_and_a_failed_one_keeps_its_model(
    tmp_path, instrumentation, file
):
    with daemon(tmp_path, file, in_process=True) as d:
        command = [
            sys.executable,
            "-m",
            "tests.support.telemetry.openai_app",
            d.url,
            "v1",
            "40",
            instrumentation,
        ]
        app = subprocess.run(
            command, cwd=ROOT, env=os.environ | {"NO_PROXY": "*"}, capture_output=True, text=True
        )
        assert app.returncode == 0, app.stderr
        eventually(lambda: counts(d.status()) == {("v1", f"u{n}", ""): 10 for n in range(4)})
        assert d.series("errors", model="v1", user="u0", plan="")["estimate"] == pytest.approx(0.2)
        assert d.series("tokens", model="v1")["estimate"] == 320


def forest(draw, at):
    """Trees of spans, and how many calls each slice has. The nearest span with a value gives it."""
    spans, inherited, expected = [], {}, {}
    for number in range(1, 121):
        parent = draw.choice([None, *list(inherited)[-4:]])
        above = inherited.get(parent, {})
        own = {key: draw.choice("ab") for key in ("user.id", "gen_ai.workflow.name") if draw.random() < 0.3}
        inherited[number] = above | own
        if draw.random() < 0.5:
            own |= {"gen_ai.request.model": "v1", "gen_ai.usage.output_tokens": number}
            slice = "v1", above.get("user.id", ""), above.get("gen_ai.workflow.name", "")
            expected[slice] = expected.get(slice, 0) + 1
        spans.append(span(number, own, parent, at))
    return draw.sample(spans, len(spans)), expected


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "pause"), [(0, 0), (1, 0), (2, MINUTE)])
def test_any_order_of_arrival_with_retries_and_a_restart_gives_the_same_slices(tmp_path, seed, pause):
    """With a pause, parents come after their children were counted."""
    spans, expected = forest(random.Random(seed), NOW)
    with stepped() as d:
        d.begin(tmp_path, rules())
        for part in (0, 1, 1, 2, 3, 0, 4, 5):
            d.http.post("/v1/traces", json=traces(*spans[part::6])).raise_for_status()
            d.run(pause)
            if part == 2:
                d.kill()
                d.start()
        d.run(3 * MINUTE)
        assert counts(d.http.get("/v1/status").json()) == expected
        d.run(HOUR)
        with d.inside.database.read() as connection:
            assert not connection.scalars(sa.select(receipts.c.key)).all()
        d.kill()


@pytest.mark.slow
def test_postgresql_links_spans_too(tmp_path):
    spans, expected = forest(random.Random(3), time.time())
    with (
        postgres() as server,
        daemon(tmp_path, rules(complete_within="1s") | {"store": server.database()}, in_process=True) as d,
    ):
        for part in range(3):
            d.http.post("/v1/traces", json=traces(*spans[part::3])).raise_for_status()
        eventually(lambda: counts(d.status()) == expected)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"on_repeat": "ignore"}, "must be `merge`"),
        ({"id": "parent.request.id"}, "must come from its own span"),
        ({"fields": {"model": {"type": "text", "from": "parent.model"}}}, "parents are not events"),
    ],
)
def test_settings_under_which_a_parent_could_not_be_joined_are_mistakes(tmp_path, keys, message):
    with pytest.raises(ConfigError, match=message):
        configured(tmp_path, rules(**keys))
