"""Enforces a switch by scaling a Deployment to zero, and back to the count that it had."""

import os
import re
import socket
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator

from alerting.http_request import Reply
from alerting.kubernetes import Kubernetes, valid_name
from alerting.notice import digest
from alerting.receiver import Attempt, Failure
from alerting.template import fill, placeholders

# Kubernetes names a Deployment's Pod NAME-HASH-RANDOM in this alphabet, and cuts what precedes RANDOM to 58.
_GENERATED = "[bcdfghjklmnpqrstvwxz2456789]"
_MAX_PREFIX = 58


def _deployment(name: str) -> str:
    if any(root != "slice" or not field for root, field in placeholders(name)):
        raise ValueError("a Deployment's name can hold only placeholders such as {{ slice.model }}")
    return name


class _Stopped(NamedTuple):
    """A Deployment that a kill has scaled to zero, and the count to restore."""

    namespace: str
    deployment: str
    replicas: int
    unconfirmed: str | None = None
    """The `resourceVersion` sent with a scale-down request that is not yet confirmed, or else None."""


class KubernetesScale(Kubernetes):
    jobs = frozenset({"enforce"})
    check_kill_every = 10.0

    deployment: Annotated[str, AfterValidator(_deployment)]
    """Its name, with a placeholder for each field of the switch's slice, as in `chat-{{ slice.model }}`."""

    @property
    def fields(self) -> set[str]:
        return {field for _, field in placeholders(self.deployment)}

    @property
    def target(self) -> str:
        return digest(self.url and self.url.get_secret_value(), self.namespace, self.deployment)

    def send(self, attempt: Attempt) -> None:
        stopped = _from_memo(attempt.memo, self.namespace)
        if attempt.notice.event == "engaged":
            self._hold_at_zero(attempt, stopped)
            return
        # Restore the newest first. There are several if the receiver was edited while the kill was in force.
        while stopped:
            one = stopped.pop()
            self._in_namespace(one.namespace)._restore(attempt.folder, one)
            attempt.remember(_memo(stopped))

    def _hold_at_zero(self, attempt: Attempt, stopped: list[_Stopped]) -> None:
        """Runs repeatedly while the switch is engaged, since others may scale the Deployment up."""
        if not attempt.by_has_changed:
            namespace, name = self.namespace, fill(self.deployment, {"slice": attempt.notice.slice}) or ""
        elif stopped:
            namespace, name = stopped[-1].namespace, stopped[-1].deployment
        else:
            raise Failure("the switch's `by` has changed since this kill; engage its new slice", final=True)
        _refuse_our_own(name)
        api = self._in_namespace(namespace)
        stopped_by_us = any(one[:2] == (namespace, name) for one in stopped)
        # Deleting a Deployment that was stopped is the usual way to retire it.
        scale = api.call(
            attempt.folder, "GET", "apps", _path(name), also={"NotFound"} if stopped_by_us else ()
        )
        if scale.status != 404 and (replicas := _replicas(scale)):
            # The count is stored before scaling, so a crash or a retry cannot make it zero.
            stopped = stopped if stopped_by_us else [*stopped, _Stopped(namespace, name, replicas)]
            attempt.remember(_memo(_with_unconfirmed(stopped, namespace, name, _version(scale))))
            api._scale(attempt.folder, name, 0, scale)
            attempt.remember(_memo(_with_unconfirmed(stopped, namespace, name, None)))
        elif not stopped_by_us:
            raise _already_zero(name)

    def _restore(self, folder: Path, one: _Stopped) -> None:
        """Restore the count, unless someone has deleted the Deployment or scaled it up since the release.

        A scale-down request that timed out can still take effect until the Deployment's `resourceVersion`
        changes. Writing the same count does not change that version, so the Deployment may briefly be given
        one extra replica to invalidate the request.
        """
        scale = self.call(folder, "GET", "apps", _path(one.deployment), also={"NotFound"})
        if scale.status == 404:
            return
        at_risk = one.unconfirmed is not None and one.unconfirmed == _version(scale)
        if at_risk and _replicas(scale) == one.replicas:
            scale = self._scale(folder, one.deployment, one.replicas + 1, scale)
        one_more = one.unconfirmed is not None and _replicas(scale) == one.replicas + 1
        if at_risk or one_more or not _replicas(scale):
            self._scale(folder, one.deployment, one.replicas, scale)

    def _in_namespace(self, namespace: str) -> Self:
        return self.model_copy(update={"namespace": namespace})

    def probe(self, folder: Path) -> str:
        if self.fields:
            # A bad token gets a 401. A role that names its Deployments answers 403 for any other.
            name = fill(self.deployment, {"slice": dict.fromkeys(self.fields, "test")})
            self.call(folder, "GET", "apps", _path(name), also={"Forbidden", "NotFound"})
            return (
                "the API server accepts the token; the Deployment depends on the slice, and was not checked"
            )
        _refuse_our_own(self.deployment)
        name = self.deployment
        self.call(folder, "PATCH", "apps", _path(name) + "?dryRun=All", {"spec": {"replicas": 0}})
        if not (replicas := _replicas(self.call(folder, "GET", "apps", _path(name)))):
            raise _already_zero(name)
        return f"may scale {name} from {replicas} (a dry run)"

    def _scale(self, folder: Path, name: str, replicas: int, seen: Reply) -> Reply:
        """Set the replica count. The API server refuses if the Deployment has changed since `seen`."""
        version = _version(seen)
        condition = {"metadata": {"resourceVersion": version}} if version else {}
        return self.call(folder, "PATCH", "apps", _path(name), condition | {"spec": {"replicas": replicas}})


def _already_zero(name: str) -> Failure:
    return Failure(
        f"the Deployment {name} is already at zero replicas, so scaling it stops nothing; if another one "
        "serves the model, as under Flagger or Argo's `workloadRef`, name that one or enforce at a gateway",
        final=True,
    )


def _memo(stopped: list[_Stopped]) -> dict[str, Any]:
    """The newest Deployment, with the memo of those before it under `earlier`."""
    return stopped[-1]._asdict() | {"earlier": _memo(stopped[:-1])} if stopped else {}


def _from_memo(memo: dict[str, Any], namespace: str) -> list[_Stopped]:
    if not memo:
        return []
    newest = _Stopped(
        memo.get("namespace", namespace), memo["deployment"], memo["replicas"], memo.get("unconfirmed")
    )
    return [*_from_memo(memo.get("earlier", {}), namespace), newest]


def _with_unconfirmed(
    stopped: list[_Stopped], namespace: str, name: str, version: str | None
) -> list[_Stopped]:
    return [one._replace(unconfirmed=version) if one[:2] == (namespace, name) else one for one in stopped]


def _version(scale: Reply) -> str | None:
    version: str | None = scale.json().get("metadata", {}).get("resourceVersion")
    return version


def _replicas(scale: Reply) -> int:
    """The number of replicas, which the reply leaves out if it is zero."""
    return int(scale.json()["spec"].get("replicas", 0))


def _path(name: str) -> str:
    return f"deployments/{valid_name(name)}/scale"


def _refuse_our_own(deployment: str) -> None:
    """Refuse to stop the Deployment that this Pod belongs to, as far as the Pod's name shows."""
    pod = os.environ.get("POD_NAME") or socket.gethostname()
    whole = re.fullmatch(rf"{re.escape(deployment)}-{_GENERATED}{{1,10}}-{_GENERATED}{{5}}", pod)
    shortened = (
        len(pod) == _MAX_PREFIX + 5
        and len(deployment) > _MAX_PREFIX - 12
        and pod.startswith(f"{deployment}-"[:_MAX_PREFIX])
    )
    if whole or shortened:
        raise Failure(
            f"guardband itself runs in {deployment}, so nobody could release the switch; "
            "enforce it at a gateway, or run guardband apart",
            final=True,
        )
