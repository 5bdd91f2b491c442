"""Finds the Kubernetes API server and calls it, for the channels that act on a cluster."""

import os
import re
import ssl
from collections.abc import Container
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from alerting.http_request import Reply, request
from alerting.receiver import Failure, Receiver, Url

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REFUSALS = (401, 403, 404, 409)


class Kubernetes(Receiver):
    namespace: str
    url: Url | None = None
    """The API server. Default: the cluster that guardband runs in, with its Pod's service account."""
    token_file: Path | None = None
    """Holds a bearer token. It is read for every request, since tokens rotate."""
    ca_file: Path | None = None

    def call(
        self, folder: Path, method: str, group: str, path: str, body: Any = None, also: Container[str] = ()
    ) -> Reply:
        """Call a resource of an API group in the namespace. `also` lists the error reasons to accept."""
        url, token_file, ca_file = self.url, self.token_file, self.ca_file
        if url is None:
            url = _own_cluster()
            token_file, ca_file = token_file or _ACCOUNT / "token", ca_file or _ACCOUNT / "ca.crt"
        headers = {"content-type": "application/merge-patch+json"} if method == "PATCH" else {}
        try:
            if token_file:
                headers["authorization"] = f"Bearer {(folder / token_file).read_text().strip()}"
            trust = _ssl_context(folder / ca_file) if ca_file else None
        except OSError as error:
            raise Failure(f"cannot read the credentials: {error}") from None
        path = f"/apis/{group}/v1/namespaces/{valid_name(self.namespace)}/{path}"
        reply = request(
            url,
            path,
            method=method,
            body=body,
            headers=headers,
            also=_REFUSALS,
            trust=trust,
            timeout=self.timeout,
        )
        if reply.status in _REFUSALS and _reason(reply) not in also:
            # These are worth a retry: tokens are renewed, write conflicts pass, and quotas free up.
            raise reply.failure(retryable=reply.status in (401, 409) or b"exceeded quota" in reply.body)
        return reply


def valid_name(name: str) -> str:
    """Return the name if Kubernetes allows it, so that a slice's value cannot redirect a request's path."""
    if len(name) > 253 or not re.fullmatch(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", name):
        raise Failure(f"{name[:100]!r} is not a Kubernetes name", final=True)
    return name


def _reason(refusal: Reply) -> str | None:
    """The reason in the API server's error, or None if the error came from elsewhere, such as a proxy."""
    try:
        return refusal.json().get("reason")
    except Failure:
        return None


def _ssl_context(ca_file: Path) -> ssl.SSLContext:
    """Verify as kubectl does. From Python 3.13 on, the default refuses the CA of an older cluster."""
    context = ssl.create_default_context(cadata=ca_file.read_text())
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def _own_cluster() -> SecretStr:
    if not (host := os.environ.get("KUBERNETES_SERVICE_HOST")):
        raise Failure(
            "guardband does not run in a cluster; set `url`, `token_file` and `ca_file`", final=True
        )
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    return SecretStr(f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}")
