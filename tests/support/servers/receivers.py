"""Slack, PagerDuty and a webhook on loopback. They refuse what the real services refuse.

    with slack() as chat, pagerduty() as pager:
        receivers = {"team": chat.webhook, "oncall": pager.receiver}
        ...
        eventually(lambda: pager.triggers)

`answers` holds replies to give before the service's own: a status, `(status, headers)`,
`(status, headers, body)`, `LOST` or `HANG`.
"""

import contextlib
import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

LOST = "the request is carried out, and its reply is lost"
HANG = "no reply comes until the server closes"


@dataclass
class Request:
    method: str
    path: str
    headers: dict
    body: bytes
    at: float

    @property
    def json(self):
        return json.loads(self.body.decode())


class Refused(Exception):
    pass


def require(condition, *reply):
    if not condition:
        raise Refused(*reply)


class Service:
    """Takes anything. `requests` is all that came, `accepted` what was carried out, `refused` the rest."""

    def __init__(self):
        self.requests, self.accepted, self.refused, self.answers = [], [], [], []
        self.always = None
        """An answer for every request, until it is None again."""
        self.url = None
        self.closing = threading.Event()

    def handle(self, request):
        """The status and the body, or raise `Refused` with them."""
        return 200, "ok"

    @property
    def bodies(self):
        return [request.json for request in self.accepted]

    def answer(self, request):
        self.requests.append(request)
        scripted = self.answers.pop(0) if self.answers else self.always
        if scripted == HANG:
            self.closing.wait()
            return None
        if scripted not in (None, LOST):
            status, headers, *body = scripted if isinstance(scripted, tuple) else (scripted, {})
            return status, body[0] if body else f"cannot {request.method} {request.path}", headers
        try:
            reply = self.handle(request)
            self.accepted.append(request)
        except Refused as refusal:
            reply = refusal.args
            self.refused.append(reply)
        return None if scripted == LOST else (*reply, {})


class Slack(Service):
    PATH, TOKEN, CHANNEL = "/services/T0000/B0000/hookSecret12345", "xoxb-bot-secret-12345", "C0123"

    @property
    def webhook(self):
        return {"type": "slack", "webhook_url": self.url + self.PATH}

    @property
    def bot(self):
        url = f"{self.url}/api/chat.postMessage"
        return {"type": "slack", "token": self.TOKEN, "channel": self.CHANNEL, "url": url}

    @property
    def texts(self):
        """All the text of each message."""
        return ["\n".join(block["text"]["text"] for block in body["blocks"]) for body in self.bodies]

    def handle(self, request):
        message = request.json
        if request.path == self.PATH:
            require(not (error := _slack_error(message)), 400, error)
            return 200, "ok"
        require(request.path == "/api/chat.postMessage", 404, "no_service")
        error = _slack_error(message)
        if message.get("channel") != self.CHANNEL:
            error = "channel_not_found"
        if request.headers.get("authorization") != f"Bearer {self.TOKEN}":
            error = "invalid_auth"
        require(not error, 200, {"ok": False, "error": error})
        return 200, {"ok": True, "channel": self.CHANNEL, "ts": f"1700000000.{len(self.accepted):06}"}


def _slack_error(message):
    blocks = message.get("blocks", [])
    texts = [block["text"]["text"] for block in blocks]
    if not message.get("text") and not blocks:
        return "no_text"
    if len(blocks) > 50 or not all(1 <= len(text) <= 3000 for text in texts):
        return "invalid_blocks"
    if len(message.get("text", "")) > 40_000 or sum(map(len, texts)) > 13_000:
        return "msg_too_long"
    # Slack would take these, and notify a whole channel.
    if re.search(r"<[!@#]", json.dumps(message)) or "link_names" in message or "parse" in message:
        return "would_mention_people"
    if any(block["text"]["type"] == "mrkdwn" and not block["text"].get("verbatim") for block in blocks):
        return "would_link_names"
    return None


class PagerDuty(Service):
    KEY = "0123456789abcdef0123456789abcdef"

    def __init__(self):
        super().__init__()
        self.open = set()
        self.pages = []
        """The key of each alert that was opened: a trigger that joins an open one wakes nobody."""

    @property
    def receiver(self):
        return {"type": "pagerduty", "routing_key": self.KEY, "url": f"{self.url}/v2/enqueue"}

    @property
    def triggers(self):
        return [event for event in self.bodies if event["event_action"] == "trigger"]

    @property
    def resolves(self):
        return [event for event in self.bodies if event["event_action"] == "resolve"]

    def handle(self, request):
        def valid(condition, what):
            require(condition, 400, {"status": "invalid event", "errors": [what]})

        require(request.path == "/v2/enqueue", 404, "not found")
        valid(len(request.body) <= 512_000, "size")
        event = request.json
        key, payload = event.get("dedup_key", ""), event.get("payload", {})
        valid(event.get("routing_key") == self.KEY, "routing_key")
        valid(event.get("event_action") in ("trigger", "acknowledge", "resolve"), "event_action")
        valid(0 < len(key) <= 255, "dedup_key")
        if event["event_action"] == "trigger":
            valid(0 < len(payload.get("summary", "")) <= 1024 and payload.get("source"), "payload")
            valid(payload.get("severity") in ("critical", "error", "warning", "info"), "severity")
            valid(all(link.get("href") for link in event.get("links", ())), "links")
            self.pages += [] if key in self.open else [key]
            self.open.add(key)
        elif event["event_action"] == "resolve":
            self.open.discard(key)
        return 202, {"status": "success", "message": "Event processed", "dedup_key": key}


class Webhook(Service):
    @property
    def receiver(self):
        return {"type": "webhook", "url": f"{self.url}/hook"}

    @property
    def jobs(self):
        """The distinct requests, as an endpoint that honours `webhook-id` would count them."""
        return {request.headers["webhook-id"] for request in self.accepted}


@contextlib.contextmanager
def serving(service, tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            headers = {name.lower(): value for name, value in self.headers.items()}
            if answer := service.answer(Request(self.command, self.path, headers, body, time.monotonic())):
                status, content, headers = answer
                content = (content if isinstance(content, str) else json.dumps(content)).encode()
                self.send_response(status)
                for name, value in (headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(content)

        do_GET = do_POST

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        service.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield service
        finally:
            service.closing.set()
            server.shutdown()


def slack():
    return serving(Slack())


def pagerduty():
    return serving(PagerDuty())


def webhook():
    return serving(Webhook())
