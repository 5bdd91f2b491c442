"""Every route of a real daemon, called with what schemathesis makes of its OpenAPI description."""

import os

import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error

from tests.support.acting import events, rules
from tests.support.daemon import daemon
from tests.support.programs import eventually

EXAMPLES = int(os.environ.get("GUARDBAND_API_EXAMPLES", 3))
"""For each route and each way of making its requests. `make fuzz` raises it."""


def test_no_request_gets_a_500_or_leaves_a_traceback(tmp_path):
    file = rules(receivers={}, mode="approval")
    file["sources"]["chat"]["truth"] = {"fields": {"rated": "bool"}, "sampling": "audit", "per_day": 100}
    file["sources"]["spans"] = {"type": "otlp", "fields": {"n": "number"}}
    with daemon(tmp_path, file) as d:
        d.post("chat", events(200, True))
        (incident,) = eventually(lambda: d.status()["incidents"])
        # Names that exist take a request past the 404.
        real = {"source": "chat", "name": "serving", "key": incident["key"], "constraint": "harm"}
        schema, answered = schemathesis.openapi.from_dict(d.get("/openapi.json")), set()
        owner = {"Authorization": d.http.headers["Authorization"]}

        def call(case):
            reply = case.call(base_url=d.url, headers=owner, allow_redirects=False)
            case.validate_response(reply, checks=[not_a_server_error])
            answered.add(reply.status_code)

        for found in schema.get_all_operations():
            operation = found.ok()
            for mode in GenerationMode:

                @settings(
                    max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
                )
                @given(operation.as_strategy(generation_mode=mode))
                def fuzz(case):
                    call(case)
                    for part in (case.path_parameters, case.query, case.body):
                        if isinstance(part, dict):
                            part.update({key: real[key] for key in real.keys() & part.keys()})
                    call(case)

                if mode == GenerationMode.POSITIVE or operation.body or operation.query:
                    fuzz()
        assert {200, 404, 422} <= answered
        d.judged()
        assert "Traceback" not in d.log
