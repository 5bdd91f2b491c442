"""Someone who types the commands of one page into bash, as they stand, in a folder of their own.

Only two things are changed: guardband's port becomes a free one, and each key of `placeholders` its value.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import httpx
import yaml

from tests.support.daemon import daemon
from tests.support.programs import GUARDBAND, ROOT, eventually, free_port
from tests.support.servers.receivers import PagerDuty, pagerduty, slack, webhook

# Commands that go on until Ctrl-C, and what they have printed once they are up.
STAYING = {"guardband run": "ready", "guardband demo --serve": "waits for your", "--watch": "accepted"}
NEED_NO_DAEMON = {"demo", "init", "check", "schema", "replay", "advise", "test", "plan"}


class Reader(contextlib.ExitStack):
    def __init__(self, home, commands):
        super().__init__()
        self.pending, self.folder, self.daemon = list(commands), home / "work", None
        self.folder.mkdir()
        self._home, self._settings, self._count, self._open = home, [], 0, []
        self.port = free_port()
        self.url, self.placeholders = f"http://127.0.0.1:{self.port}", {}
        self.slack, self.pagerduty, self.hook, proxy = (
            self.enter_context(service()) for service in (slack, pagerduty, webhook, webhook)
        )
        proxy.always = 502  # whatever would leave this machine ends here
        self.env = {
            "PATH": f"{Path(GUARDBAND).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "SLACK_WEBHOOK": self.slack.webhook["webhook_url"],
            "PAGERDUTY_KEY": PagerDuty.KEY,
            **dict.fromkeys(("http_proxy", "https_proxy"), proxy.url),
            "no_proxy": "127.0.0.1,localhost",
        }
        (home / ".curlrc").write_text("fail\nshow-error\n")  # or curl exits 0 on a 404
        self.callback(self._kill)

    def write(self, name, text):
        (self.folder / name).write_text(text)

    def copy(self, folder):
        """Take the files of a folder of the repository."""
        for path in (ROOT / folder).glob("*.*"):
            self.write(path.name, path.read_text().replace("9788", str(self.port)))
        self.rules((self.folder / "guardband.yaml").read_text())

    def rules(self, text, name="guardband.yaml"):
        """Save rules that listen on our port, and whose receivers are ours."""
        rules = yaml.safe_load(text) | {"listen": f"127.0.0.1:{self.port}"}
        rules.pop("heartbeat", None)
        ours = {"slack": self.slack.webhook, "pagerduty": self.pagerduty.receiver}
        for key, receiver in rules.get("receivers", {}).items():
            rules["receivers"][key] = ours.get(receiver["type"], self.hook.receiver)
        self.write(name, yaml.safe_dump(rules, sort_keys=False))

    def serve(self):
        """Start the daemon that the page takes for granted."""
        text = (self.folder / "guardband.yaml").read_text()
        self.daemon = self.enter_context(daemon(self.folder, text, in_process=True))
        return self.daemon

    def judged(self):
        """Wait for the next tick, as a person would. The status."""

        def settled():
            status = httpx.get(f"{self.url}/v1/status", trust_env=False, verify=False).json()
            return (
                all(one["judged_at"] and not one["waiting"] for one in status["sources"].values()) and status
            )

        return eventually(settled)

    def through(self, start, code=0):
        """Type the commands up to the next that starts so, which must exit with `code`. What it printed."""
        while not self.pending[0].text.startswith(start):
            self._type(self.pending.pop(0))
        return self._type(self.pending.pop(0), code)

    def pick(self, start, code=0):
        """The same, out of turn."""
        self.pending.sort(key=lambda command: not command.text.startswith(start))
        return self.through(start, code)

    def finish(self):
        while self.pending:
            self.through("")
        self.interrupt()

    def interrupt(self):
        """Ctrl-C to what is still running."""
        for process, log in reversed(self._open):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGINT)
            assert process.wait(60) == 0 and "Traceback" not in log.read_text(), log.read_text()
        self._open.clear()

    def _type(self, command, code=0):
        text = command.text.replace("9788", str(self.port))
        for placeholder, value in self.placeholders.items():
            text = text.replace(placeholder, value)
        self._insist_that_it_stays_here(text)
        self._count += 1
        out, log = (self._home / f"{self._count}.{end}" for end in ("out", "err"))
        script = "\n".join(["set -eo pipefail", *self._settings, text.removesuffix("&")])
        with out.open("w") as stdout, log.open("w") as stderr:
            process = subprocess.Popen(
                ["bash", "-c", script],
                cwd=self.folder,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self._open.append((process, log))
        if text.endswith("&"):
            return ""
        if sign := next((sign for words, sign in STAYING.items() if words in text), None):
            eventually(lambda: sign in out.read_text() + log.read_text() or process.poll() is not None, 120)
            assert process.poll() is None, f"{text}\n{log.read_text()}"
            return out.read_text()
        process.wait(120)
        self._open.pop()
        printed = out.read_text()
        assert process.returncode == code, f"{text}\n{printed}{log.read_text()}"
        assert "Traceback" not in log.read_text(), log.read_text()
        if text.startswith(("cd ", "export ")):
            self._settings.append(text)
        if command.shown:
            assert matches(command.shown, printed), (
                f"{text}\nis shown with\n{command.shown}but gave\n{printed}"
            )
        return printed

    def _insist_that_it_stays_here(self, text):
        ours = {f"localhost:{self.port}", f"127.0.0.1:{self.port}", *self.placeholders.values()}
        assert set(re.findall(r"(?:https?://|(?=localhost:))([^/\s'\"]+)", text)) <= ours, text
        if set(re.findall(r"^guardband (\w+)", text)) - NEED_NO_DAEMON:
            assert f":{self.port}" in (self.folder / "guardband.yaml").read_text(), (
                "it would use the default port"
            )

    def _kill(self):
        for process, _ in self._open:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def matches(shown, printed):
    """Whether it printed what is shown, but for layout and times of day. `...` stands for any text."""
    shown, printed = (re.sub(r"\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", text) for text in (shown, printed))
    if shown.startswith(("{", "[")):
        return json.loads(shown) == json.loads(printed)
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return bool(re.fullmatch(".*".join(parts), " ".join(printed.split())))
