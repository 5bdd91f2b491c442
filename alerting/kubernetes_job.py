"""Starts retraining as a Kubernetes Job, named after the request so that a retry makes no second one."""

import copy
from pathlib import Path
from typing import Annotated, Any

import orjson
from pydantic import AfterValidator

from alerting.kubernetes import Kubernetes
from alerting.receiver import Attempt, Retrainer

_MAX_LABEL = 63


def _job(manifest: dict[str, Any]) -> dict[str, Any]:
    match manifest:
        case {"metadata": {"name": str()}, "spec": {"template": {"spec": {"containers": [dict(), *_]}}}}:
            return manifest
    raise ValueError("a Job's manifest needs `metadata.name` and `spec.template.spec.containers`")


class KubernetesJob(Kubernetes, Retrainer):
    job: Annotated[dict[str, Any], AfterValidator(_job)]
    """The Job's manifest. Its containers get the request as JSON in the variable `GUARDBAND_REQUEST`."""

    def send(self, attempt: Attempt) -> None:
        manifest = self._manifest(attempt.notice.key, attempt.notice.as_json())
        # A 409 may also be a conflict over the namespace's quota, and then no Job was made.
        self.call(attempt.folder, "POST", "batch", "jobs", manifest, also={"AlreadyExists"})

    def probe(self, folder: Path) -> str:
        # Unless it is strict, the API server drops a misspelt key.
        path = "jobs?dryRun=All&fieldValidation=Strict"
        self.call(folder, "POST", "batch", path, self._manifest("0" * 24, {}))
        return "the API server accepts the Job (a dry run; none was made)"

    def _manifest(self, key: str, request: dict[str, Any]) -> dict[str, Any]:
        job: dict[str, Any] = copy.deepcopy(self.job) | {"apiVersion": "batch/v1", "kind": "Job"}
        # The name becomes a label and, followed by an index, the host name of an indexed Job's Pods.
        index = f"-{job['spec'].get('completions')}" if job["spec"].get("completionMode") == "Indexed" else ""
        max_prefix = _MAX_LABEL - len(f"-{key}{index}")
        job["metadata"]["name"] = f"{job['metadata']['name'][:max_prefix].rstrip('.')}-{key}"
        pod = job["spec"]["template"]["spec"]
        pod.setdefault("restartPolicy", "Never")
        # Kubernetes expands $(NAME) in a variable, which would let a slice's value read the Job's secrets.
        value = orjson.dumps(request).decode().replace("$", "\\u0024")
        for container in (*pod["containers"], *pod.get("initContainers", ())):
            container["env"] = [*(container.get("env") or ()), {"name": "GUARDBAND_REQUEST", "value": value}]
        return job
