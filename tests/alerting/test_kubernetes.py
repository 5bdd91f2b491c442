"""Against a real API server, with the least rights that the docs name."""

import json
import shutil
from dataclasses import replace

import pytest
import yaml

from alerting.kubernetes_scale import KubernetesScale
from alerting.receiver import Attempt, Failure
from monitor.daemon.delivery.send_test import send_test
from tests.support.acting import configured, events, incident, notice, rules, send
from tests.support.daemon import daemon
from tests.support.programs import ROOT, eventually
from tests.support.servers.certificates import certificate, server_context
from tests.support.servers.kubernetes import kubernetes
from tests.support.servers.receivers import Service, serving, webhook

pytestmark = pytest.mark.slow

DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
RIGHTS = [
    {"apiGroups": ["apps"], "resources": ["deployments/scale"], "verbs": ["get", "patch"]},
    {"apiGroups": ["batch"], "resources": ["jobs"], "verbs": ["create"]},
]


def deployment(name, replicas):
    pod = {
        "metadata": {"labels": {"app": name}},
        "spec": {"containers": [{"name": "model", "image": "model"}]},
    }
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod}
    return {"metadata": {"name": name}, "spec": spec}


def test_a_deployment_goes_to_zero_and_back_and_a_retried_trigger_makes_one_job(tmp_path, monkeypatch):
    with kubernetes(tmp_path) as cluster:

        def replicas():
            return [item["spec"]["replicas"] for item in cluster.http.get(DEPLOYMENTS).json()["items"]]

        def jobs():
            return cluster.http.get(JOBS).json()["items"]

        cluster.create(DEPLOYMENTS, deployment("chat-v1", 2))
        cluster.create(DEPLOYMENTS, deployment("chat-v2", 3))
        access = cluster.account("guardband", RIGHTS)
        recipe = yaml.safe_load((ROOT / "examples/retraining/kubernetes-job.yaml").read_text())
        job = recipe["receivers"]["job"] | access
        scale = {"type": "kubernetes_scale", "deployment": "chat-{{ slice.model }}"} | access
        file = rules({"nightly": job, "edge": scale, "whole": scale | {"deployment": "chat-v1"}})

        eventually(lambda: [ok for _, ok, _ in send_test(configured(tmp_path, file))] == [True] * 3)
        assert (replicas(), jobs()) == ([2, 3], [])

        with daemon(tmp_path / "daemon", file) as d:
            d.post("chat", events(50, False, "v1") + events(50, True, "v2", region="$(PASSWORD)"))
            eventually(lambda: replicas() == [2, 0] and jobs())
            act = {"slice": {"model": "v2"}, "name": "ada", "reason": "again, which must not forget the 3"}
            d.http.post("/v1/switches/serving/engage", json=act).raise_for_status()
            d.kill()
            d.start()
            d.http.post("/v1/switches/serving/release", json=act).raise_for_status()
            eventually(lambda: replicas() == [2, 3])
        (variable,) = jobs()[0]["spec"]["template"]["spec"]["containers"][0]["env"]
        assert "$(" not in variable["value"]
        assert json.loads(variable["value"])["slice"] == {"model": "v2", "region": "$(PASSWORD)"}

        # As in a Pod, where the recipe needs no `url`, `token_file` or `ca_file`.
        shutil.copy(access["token_file"], tmp_path / "token")
        shutil.copy(access["ca_file"], tmp_path / "ca.crt")
        monkeypatch.setattr("alerting.kubernetes._ACCOUNT", tmp_path)
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", cluster.url.rpartition(":")[2])
        for _ in range(2):
            send(recipe["receivers"]["job"] | {"namespace": "default"}, notice(tmp_path, event="retrain"))
        assert len(jobs()) == 2

        # The name of an indexed Job must leave room for the index in its Pods' host names.
        indexed = {
            "completionMode": "Indexed",
            "completions": 128,
            "template": job["job"]["spec"]["template"],
        }
        send(
            job | {"job": {"metadata": {"name": "x" * 60}, "spec": indexed}},
            notice(tmp_path, event="retrain"),
        )
        assert len(jobs()) == 3
        misspelt = job | {"job": job["job"] | {"spec": job["job"]["spec"] | {"backofLimit": 0}}}
        ((_, ok, why),) = send_test(configured(tmp_path, rules({"nightly": misspelt})))
        assert not ok and "backofLimit" in why

        # A request to scale down times out, and reaches the server only after the release.
        memo, delayed = {}, []

        def time_out(*request):
            delayed.append(request)
            raise Failure("timed out")

        with monkeypatch.context() as patch, pytest.raises(Failure, match="timed out"):
            patch.setattr(KubernetesScale, "_scale", time_out)
            send(scale, notice(tmp_path, event="engaged"), memo)
        send(scale, notice(tmp_path, event="released"), memo)
        with pytest.raises(Failure, match="Conflict"):
            KubernetesScale._scale(*delayed[0])
        assert (memo, replicas()) == ({}, [2, 3])

        send(scale, notice(tmp_path, event="engaged"), memo)
        assert memo and cluster.http.delete(f"{DEPLOYMENTS}/chat-v2").is_success
        send(scale, notice(tmp_path, event="released"), memo)
        assert (memo, replicas()) == ({}, [2])


def job_at(server):
    recipe = yaml.safe_load((ROOT / "examples/retraining/kubernetes-job.yaml").read_text())
    return recipe["receivers"]["job"] | {"url": server.url}


@pytest.mark.parametrize(
    ("status", "reason", "message", "final"),
    [
        (409, "Conflict", 'Operation cannot be fulfilled on resourcequotas "quota"', False),
        (403, "Forbidden", 'jobs.batch "retrain" is forbidden: exceeded quota: quota', False),
        (401, "Unauthorized", "Unauthorized", False),
        (403, "Forbidden", 'jobs.batch is forbidden: User "guardband" cannot create resource', True),
    ],
)
def test_a_job_that_was_not_made_is_tried_again_if_that_may_help(tmp_path, status, reason, message, final):
    with webhook() as server, pytest.raises(Failure, match=reason) as caught:
        server.always = (status, {}, {"kind": "Status", "reason": reason, "message": message, "code": status})
        send(job_at(server), notice(tmp_path, event="retrain"))
    assert caught.value.final == final


def test_a_token_that_has_rotated_is_used_at_once(tmp_path):
    with webhook() as server:
        for token in ("old", "new"):
            (tmp_path / "token").write_text(f"{token}\n")
            send(job_at(server) | {"token_file": str(tmp_path / "token")}, notice(tmp_path, event="retrain"))
    assert [request.headers["authorization"] for request in server.requests] == ["Bearer old", "Bearer new"]


def test_a_cluster_whose_certificates_lack_extensions_is_trusted_and_no_other_is(tmp_path):
    """Older clusters have such, and from Python 3.13 on the default checks refuse them."""
    certificate(tmp_path, "ours")
    certificate(tmp_path, "other")
    tls = server_context(tmp_path, "server", signer="ours")
    with serving(Service(), tls) as server:
        send(job_at(server) | {"ca_file": str(tmp_path / "ours.pem")}, notice(tmp_path))
        with pytest.raises(Failure, match="CERTIFICATE_VERIFY_FAILED"):
            send(job_at(server) | {"ca_file": str(tmp_path / "other.pem")}, notice(tmp_path))
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("model", "pod", "why"),
    [
        ("v2", "chat-v2-7d9c5b6f4d-x2x9z", "guardband itself runs in chat-v2"),
        ("v" * 50, f"chat-{'v' * 50}-7dx2x9z", "guardband itself runs"),
        ("v2/../../secrets", "other", "not a Kubernetes name"),
        ("", "other", "not a Kubernetes name"),
    ],
)
def test_our_own_deployment_and_a_name_that_is_none_are_never_scaled(tmp_path, monkeypatch, model, pod, why):
    monkeypatch.setenv("POD_NAME", pod)
    engaged = replace(notice(tmp_path, incident(model=model)), event="engaged")
    with webhook() as server, pytest.raises(Failure, match=why) as caught:
        keys = {"type": "kubernetes_scale", "url": server.url, "namespace": "ml"}
        send(keys | {"deployment": "chat-{{ slice.model }}"}, engaged)
    assert caught.value.final and not server.requests


def test_a_deployment_is_held_at_zero_through_edits_and_one_that_was_at_zero_is_a_failure(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(KubernetesScale, "check_kill_every", 0.1)
    monkeypatch.setattr("monitor.daemon.delivery.worker.LONGEST_KILL_PAUSE", 0.1)
    with kubernetes(tmp_path) as cluster:

        def replicas():
            items = cluster.http.get(DEPLOYMENTS).json()["items"]
            return {item["metadata"]["name"]: item["spec"]["replicas"] for item in items}

        def scale_by_hand(name, count):
            merge = {"Content-Type": "application/merge-patch+json"}
            body = json.dumps({"spec": {"replicas": count}})
            cluster.http.patch(f"{DEPLOYMENTS}/{name}/scale", content=body, headers=merge).raise_for_status()

        def file(deployment, name="edge", **switch):
            scale = {"type": "kubernetes_scale", "deployment": deployment} | access
            return rules({name: scale}, switch={"enforce": [name]} | switch)

        def kill(model):
            slices = d.get("/v1/switches")["switches"][0]["slices"]
            return next(one for one in slices if one["slice"] == {"model": model})

        def act(act, model):
            body = {"slice": {"model": model}, "name": "ada", "reason": "a drill"}
            d.http.post(f"/v1/switches/serving/{act}", json=body).raise_for_status()

        # As under Flagger, chat-v1 rests at zero while chat-v1-primary serves.
        before = {"chat-v1": 0, "chat-v1-primary": 2, "chat-v2": 3, "chat-v2-primary": 4, "chat-v3": 1}
        for name, count in before.items():
            cluster.create(DEPLOYMENTS, deployment(name, count))
        access = cluster.account("guardband", RIGHTS)
        eventually(lambda: next(send_test(configured(tmp_path, file("chat-v2", by=[]))))[1])
        ((_, ok, why),) = send_test(configured(tmp_path, file("chat-v1", by=[])))
        assert not ok and "already at zero" in why

        with daemon(tmp_path / "daemon", file("chat-{{ slice.model }}"), in_process=True) as d:
            for model in ("v1", "v2", "v3"):
                act("engage", model)
            eventually(lambda: "already at zero" in str(kill("v1")["enforcers"]) and kill("v3")["enforced"])
            assert kill("v1")["enforced"] is False and kill("v2")["enforced"]

            # An autoscaler undoes the kill of v2, and somebody retires v3.
            scale_by_hand("chat-v2", 1)
            assert cluster.http.delete(f"{DEPLOYMENTS}/chat-v3").is_success
            del before["chat-v3"]
            eventually(lambda: replicas()["chat-v2"] == 0)
            send_again = d.http.post(
                "/v1/switches/serving/engage?model=v3", json={"name": "a", "reason": "b"}
            )
            eventually(lambda: send_again.is_success and kill("v3")["enforced"])
            act("release", "v3")

            d.reload(file("chat-{{ slice.model }}-primary"))
            eventually(
                lambda: not any(replicas().values()) and kill("v1")["enforced"] and kill("v2")["enforced"]
            )
            d.reload(file("chat-{{ slice.model }}-primary", name="pods"))
            eventually(lambda: kill("v1")["enforced"] and kill("v2")["enforced"])

            # Under the new `by`, the receiver names a Deployment that these kills must not stop.
            cluster.create(DEPLOYMENTS, deployment("all", 5))
            d.stop()
            d.write(file("all", name="pods", by=[]))
            d.start()
            scale_by_hand("chat-v2-primary", 1)
            eventually(lambda: replicas()["chat-v2-primary"] == 0)
            for model in ("v1", "v2"):
                act("release", model)
            eventually(lambda: replicas() == before | {"all": 5})

        # A request that was prepared before somebody else's change is refused, and is tried again.
        def meanwhile(memo):
            scale_by_hand("all", 6)

        receiver = KubernetesScale.model_validate({"type": "kubernetes_scale", "deployment": "all"} | access)
        with pytest.raises(Failure, match="409") as caught:
            receiver.send(Attempt(notice(tmp_path, event="engaged"), 0.0, remember=meanwhile))
        assert not caught.value.final and replicas()["all"] == 6
