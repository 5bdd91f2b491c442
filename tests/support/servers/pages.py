"""A web server on loopback that answers as the test says, such as a model server's /metrics."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl


class Page:
    """`body` is text, or a function from the request's form to text. `asked` holds each request's headers."""

    def __init__(self, body):
        self.body, self.status, self.asked = body, 200, []
        self.headers = {"Content-Type": "text/plain; version=0.0.4"}
        self.address = self.url = ""


@contextlib.contextmanager
def page(body="", port=0, tls=None):
    served = Page(body)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            form = dict(parse_qsl(self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()))
            form |= parse_qsl(self.path.partition("?")[2])
            served.asked.append(self.headers)
            text = served.body(form) if callable(served.body) else served.body
            content = text if isinstance(text, bytes) else text.encode()
            with contextlib.suppress(ConnectionError):
                self.send_response(served.status)
                for name, value in (served.headers | {"Content-Length": len(content)}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        served.address = f"127.0.0.1:{server.server_port}"
        served.url = f"{'https' if tls else 'http'}://{served.address}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield served
        finally:
            server.shutdown()
