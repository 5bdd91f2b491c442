"""The shipped retraining recipes, against stand-ins that keep to each service's documented contract."""

import base64
import json
import re

import pytest
import yaml

from tests.support.acting import incident, opened, replica
from tests.support.programs import ROOT, eventually
from tests.support.servers.receivers import LOST, Service, require, serving

pytestmark = pytest.mark.slow

RECIPES = ROOT / "examples/retraining"
REGION = '"{{workflow.name}}" $(id)'


class Airflow(Service):
    runs = None

    def handle(self, request):
        body = request.json
        if request.path == "/auth/token":
            require(body == {"username": "guardband", "password": "password"}, 401, "")
            return 201, {"access_token": "fresh"}
        require(request.headers.get("authorization") == "Bearer fresh", 401, "")
        require(request.path == "/api/v2/dags/retrain/dagRuns", 404, "")
        require(
            body.keys() == {"dag_run_id", "logical_date", "conf"} and isinstance(body["conf"], dict), 422, ""
        )
        require(re.fullmatch(r"[A-Za-z0-9_.~:+-]+", body["dag_run_id"]), 422, "")
        require(body["dag_run_id"] not in self.runs, 409, "")
        self.runs[body["dag_run_id"]] = body["conf"]
        return 200, {}


class GitHub(Service):
    def handle(self, request):
        # YAML 1.1 reads the key `on` as true.
        declared = yaml.safe_load((RECIPES / "github-actions/retrain.yml").read_text())[True][
            "workflow_dispatch"
        ]
        inputs = request.json["inputs"]
        require(request.headers.get("authorization") == "Bearer token", 401, "")
        require(request.path == "/repos/acme/model/actions/workflows/retrain.yml/dispatches", 404, "")
        require(request.json["ref"] and inputs.keys() == declared["inputs"].keys(), 422, "")
        require(
            all(isinstance(value, str) for value in inputs.values()) and len(request.body) < 65_535, 422, ""
        )
        self.runs[inputs["key"]] = json.loads(inputs["request"])
        return 204, ""


class Argo(Service):
    def handle(self, request):
        template = yaml.safe_load((RECIPES / "argo-workflows/retrain.yaml").read_text())
        body, options = request.json, request.json["submitOptions"]
        given = dict(parameter.split("=", 1) for parameter in options["parameters"])
        require(request.headers.get("authorization") == "Bearer token", 401, "")
        require(request.path == f"/api/v1/workflows/{template['metadata']['namespace']}/submit", 404, "")
        require(
            (body["resourceKind"], body["resourceName"]) == (template["kind"], template["metadata"]["name"]),
            404,
            "",
        )
        require(list(given) == [one["name"] for one in template["spec"]["arguments"]["parameters"]], 400, "")
        require(re.fullmatch(r"[a-z0-9-]{1,63}", options["name"]) and "{{" not in given["request"], 400, "")
        require(options["name"] not in self.runs, 409, "")
        self.runs[options["name"]] = json.loads(base64.b64decode(given["request"]))
        return 200, {}


def one_run(tmp_path, monkeypatch, recipe, service, answers, slices=1):
    service.runs, service.answers = {}, answers
    with serving(service):
        for name in ("AIRFLOW_URL", "GITHUB_API_URL", "ARGO_URL"):
            monkeypatch.setenv(name, service.url)
        for name, value in {
            "AIRFLOW_PASSWORD": "password",
            "GITHUB_TOKEN": "token",
            "ARGO_TOKEN": "Bearer token",  # as Argo's own tools print it
        }.items():
            monkeypatch.setenv(name, value)
        with replica(tmp_path, yaml.safe_load((RECIPES / recipe).read_text())) as acting:
            acting.tick(
                *(opened(incident(f"a{n + 1}", REGION, str(n), name="harm-cap")) for n in range(slices))
            )
            eventually(lambda: acting.timeline("a1")[0]["state"] == "sent")
            assert acting.timeline("a1")[0]["attempts"] > 1
    (request,) = service.runs.values()
    assert (request["constraint"], request["slice"]["model"]) == ("harm-cap", REGION)


def test_airflow_gets_one_run_although_its_reply_is_lost(tmp_path, monkeypatch):
    one_run(tmp_path, monkeypatch, "airflow.yaml", Airflow(), [None, LOST])


def test_github_gets_the_inputs_that_the_workflow_declares_after_it_throttles(tmp_path, monkeypatch):
    one_run(tmp_path, monkeypatch, "github-actions.yaml", GitHub(), [(403, {"Retry-After": 1})])


def test_a_request_about_thousands_of_slices_fits_githubs_inputs(tmp_path, monkeypatch):
    one_run(tmp_path, monkeypatch, "github-actions.yaml", GitHub(), [502], slices=2000)


def test_argo_gets_one_workflow_although_its_reply_is_lost(tmp_path, monkeypatch):
    one_run(tmp_path, monkeypatch, "argo-workflows.yaml", Argo(), [LOST])
