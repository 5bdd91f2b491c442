"""Real nginx, with the shipped file, in front of two toy model servers. It asks the switch `serving`."""

import contextlib
import os

import httpx

from tests.support.programs import ROOT, eventually, free_port, program, running
from tests.support.servers.receivers import webhook


@contextlib.contextmanager
def gateway(folder, guardband, token):
    folder.mkdir(exist_ok=True)
    port, text = free_port(), (ROOT / "deploy/nginx/guardband.conf").read_text()
    with webhook() as v1, webhook() as v2:
        edits = {
            "127.0.0.1:8001": v1.url.removeprefix("http://"),
            "127.0.0.1:8002": v2.url.removeprefix("http://"),
            "127.0.0.1:9788": f"127.0.0.1:{guardband.port}",
            "127.0.0.1:9789": f"127.0.0.1:{free_port()}",
            "listen 8080": f"listen 127.0.0.1:{port}",
            "/var/lib/nginx": str(folder),
            "/var/log/nginx": str(folder),
            "chat-serving": "serving",
            "READ_TOKEN": token,
        }
        for shipped, ours in edits.items():
            assert shipped in text
            text = text.replace(shipped, ours)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        temporary = " ".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        (folder / "nginx.conf").write_text(
            f"daemon off; pid {folder}/pid; {'user root;' * (os.geteuid() == 0)} events {{}}\n"
            f"http {{ access_log off; {temporary}\n{text}}}"
        )
        with (
            running(program("nginx"), "-c", folder / "nginx.conf", "-e", "stderr", log=folder / "log"),
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, verify=False) as client,
        ):

            def ask():
                """The statuses of a request to each version."""
                headers = ({"X-Model": model, "Origin": "https://chat.example.com"} for model in ("v1", "v2"))
                return [client.post("/chat?model=v1", json={}, headers=some).status_code for some in headers]

            eventually(ask, ignoring=(httpx.TransportError,))
            yield ask
        assert all(request.body == b"{}" for request in v1.requests + v2.requests)
