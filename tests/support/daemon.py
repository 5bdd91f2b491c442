"""A real `guardband run` on loopback.

    with daemon(tmp_path, {"sources": ..., "constraints": ...}) as d:
        d.post("chat", [{"bad": 1}])
        d.judged()
        assert d.series("harm")["n"] == 1

The file is a dict or YAML text. Unless it says otherwise, it listens on a free port and ticks every 200 ms.
Without `tokens`, `d.http` carries the generated token once the daemon is ready.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.support.programs import GUARDBAND, eventually, free_port


class Daemon:
    def __init__(self, folder, config, *, token=None, env=None, arguments=(), verify=True):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.file, self.port = self.folder / "guardband.yaml", free_port()
        self.env, self.arguments, self.process = os.environ | (env or {}), arguments, None
        keys = self.write(config)
        self.port = int(keys.get("listen", f":{self.port}").rpartition(":")[2])
        self.url = f"http{'s' if 'tls' in keys else ''}://127.0.0.1:{self.port}"
        self._token, self._store = token, keys.get("store", "sqlite:///guardband.db")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        verify = verify if "tls" in keys else False
        self.http = httpx.Client(
            base_url=self.url, headers=headers, timeout=60, verify=verify, trust_env=False
        )

    def write(self, config):
        """Replace the file, as an editor would."""
        text = config if isinstance(config, str) else yaml.safe_dump(config, sort_keys=False)
        keys = yaml.safe_load(text)
        defaults = {"listen": f"127.0.0.1:{self.port}", "evaluate_every": "200ms"}
        added = "".join(f"{key}: {value}\n" for key, value in defaults.items() if key not in keys)
        (draft := self.folder / "draft.yaml").write_text(f"{text}\n{added}")
        draft.replace(self.file)
        return keys

    def reload(self, config):
        """Replace the file, and wait until its rules are in force."""
        before = self.status()["daemon"]["reloads"]
        self.write(config)
        self.signal(signal.SIGHUP)
        eventually(lambda: self.status()["daemon"]["reloads"] > before)

    def start(self, wait=True):
        with open(self.folder / "daemon.log", "ab") as log:
            command = [GUARDBAND, "run", self.file, *self.arguments]
            self.process = subprocess.Popen(command, stdout=log, stderr=log, env=self.env, cwd=self.folder)
        return self.ready() if wait else self

    def ready(self):
        def answers():
            if self.process.poll() is not None:
                raise RuntimeError(f"the daemon ended with {self.process.returncode}:\n{self.log}")
            return self.http.get("/readyz").status_code == 200

        eventually(answers, ignoring=(httpx.TransportError,))
        return self._as_owner()

    @property
    def token_file(self):
        """Where the daemon keeps its generated token."""
        store = self._store
        sqlite = store.startswith("sqlite:///")
        return Path(f"{self.folder / store.removeprefix('sqlite:///') if sqlite else self.file}.token")

    def _as_owner(self):
        if not self._token and self.token_file.is_file():
            self.http.headers["Authorization"] = f"Bearer {self.token_file.read_text().strip()}"
        return self

    def signal(self, number):
        self.process.send_signal(number)

    def kill(self):
        """kill -9."""
        self.process.kill()
        self.process.wait()

    def stop(self):
        """SIGTERM; the exit code."""
        self.signal(signal.SIGCONT)
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    @property
    def log(self):
        return (self.folder / "daemon.log").read_text()

    def post(self, source, rows, feed="events", **options):
        """Post records, which must be acknowledged; the reply."""
        reply = self.http.post(f"/v1/sources/{source}/{feed}", json=rows, **options)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def get(self, path, **params):
        reply = self.http.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def status(self):
        return self.get("/v1/status")

    def judged(self):
        """The status, once all that was acknowledged has been judged."""

        def settled():
            status = self.status()
            assert all(s["judged_at"] and not s["waiting"] for s in status["sources"].values()), self.log
            return status

        return eventually(settled)

    def series(self, name, **values):
        """The one row of the status for this constraint and these slice values, or an AssertionError."""
        rows = self.status()["constraints"]
        found = [row for row in rows if row["name"] == name and values.items() <= row["slice"].items()]
        assert len(found) == 1, rows
        return found[0]

    def cli(self, *words):
        """Run a command in the daemon's folder, where it finds the file."""
        command = [GUARDBAND, *map(str, words)]
        return subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True)


class InProcess(Daemon):
    """The same in this process, where it starts at once and its parts can be reached as `inside`."""

    log = ""

    def start(self, wait=True):
        from monitor.api.server import Server
        from monitor.config import load

        self.process = Server(load(self.file, secrets=True)).__enter__()
        self.inside = self.process.daemon
        return self._as_owner()

    def signal(self, number):
        assert number == signal.SIGHUP
        self.inside.reloader.force()

    def stop(self):
        self.process.stop()


@contextlib.contextmanager
def daemon(folder, config, wait=True, in_process=False, **options):
    started = (InProcess if in_process else Daemon)(folder, config, **options)
    try:
        yield started.start(wait)
    finally:
        started.http.close()
        if started.process:
            started.stop()
