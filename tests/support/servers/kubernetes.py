"""A real kube-apiserver with etcd on loopback, with RBAC. No controller runs, so no Pod is ever made.

with kubernetes(tmp_path) as cluster:
    cluster.http.get("/api/v1/namespaces")      # as an administrator
    cluster.kubectl("apply", "--dry-run=server", "-f", path)
"""

import contextlib
import ssl
import subprocess
from pathlib import Path

import httpx

from tests.support.programs import eventually, free_port, program, running
from tests.support.servers.certificates import certificate

ADMIN = "administrator-token"


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.url = folder, f"https://127.0.0.1:{port}"
        self.ca_file = folder / "cert.pem"
        trust = ssl.create_default_context(cafile=self.ca_file)
        headers = {"Authorization": f"Bearer {ADMIN}"}
        self.http = httpx.Client(
            base_url=self.url, verify=trust, headers=headers, trust_env=False, timeout=60
        )

    def create(self, path, manifest):
        reply = self.http.post(path, json=manifest)
        assert reply.status_code == 201, reply.text
        return reply.json()

    def kubectl(self, *words, input=None):
        options = ["--server", self.url, "--certificate-authority", self.ca_file, "--token", ADMIN]
        options += ["--kubeconfig", self.folder / "empty", "--cache-dir", self.folder / "cache"]
        command = map(str, [program("kubectl"), *options, *words])
        return subprocess.run(list(command), input=input, capture_output=True, text=True)

    def account(self, name, rules, namespace="default"):
        """A service account with these RBAC rules; the keys by which a receiver uses it."""
        accounts = f"/api/v1/namespaces/{namespace}/serviceaccounts"
        rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
        named = {"metadata": {"name": name}}
        self.create(accounts, named)
        self.create(f"{rbac}/roles", named | {"rules": rules})
        subjects = [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name}
        self.create(f"{rbac}/rolebindings", named | {"subjects": subjects, "roleRef": role})
        token_file = self.folder / f"{namespace}-{name}.token"
        token_file.write_text(self.create(f"{accounts}/{name}/token", {"spec": {}})["status"]["token"])
        return {
            "url": self.url,
            "ca_file": str(self.ca_file),
            "token_file": str(token_file),
            "namespace": namespace,
        }


@contextlib.contextmanager
def kubernetes(folder):
    folder = Path(folder)
    etcd, server = program("etcd"), program("kube-apiserver")
    pem, key = (folder / file for file in certificate(folder, "cert").values())
    (folder / "tokens.csv").write_text(f"{ADMIN},admin,1,system:masters\n")
    (folder / "empty").touch()
    client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
    port = free_port()
    etcd_flags = {
        "data-dir": folder / "etcd",
        "listen-client-urls": client,
        "advertise-client-urls": client,
        "listen-peer-urls": peer,
        "initial-advertise-peer-urls": peer,
        "initial-cluster": f"default={peer}",
        "unsafe-no-fsync": "true",
    }
    server_flags = {
        "etcd-servers": client,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "tls-cert-file": pem,
        "tls-private-key-file": key,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://127.0.0.1:{port}",
        "service-account-key-file": pem,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "10.0.0.0/24",
        "disable-admission-plugins": "ServiceAccount",
    }
    with (
        running(etcd, *_flags(etcd_flags), log=folder / "etcd.log"),
        running(server, *_flags(server_flags), log=folder / "kube-apiserver.log") as process,
    ):
        cluster = Cluster(folder, port)
        try:
            eventually(
                lambda: all(
                    cluster.http.get(path).is_success for path in ("/readyz", "/api/v1/namespaces/default")
                ),
                timeout=180,
                ignoring=(httpx.TransportError,),
            )
            yield cluster
        finally:
            cluster.http.close()
            process.kill()  # a graceful stop takes many seconds


def _flags(flags):
    return [f"--{name}={value}" for name, value in flags.items()]
