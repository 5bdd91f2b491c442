"""Makes a source's HTTP requests. Every failure is a `SourceError` that holds no secret."""

import base64
import io
import json
import re
import ssl
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from connectors.deadline import run_with_deadline
from connectors.http_pull.base_classes import Endpoint
from connectors.source import SourceError, TooMuch
from rules.core.redaction import redact, secrets_in

MAX_REPLY = 256 << 20
"""The maximum size of a reply in bytes, after decompression."""
MAX_VALUES = 15_000_000
"""The most values in a JSON reply. Each takes many times more memory once parsed than on the wire."""

_MAX_REFUSAL = 10_000
_CREDENTIALS = "check `bearer_token` or `basic_auth`"
_ABOUT_HOST = re.compile(
    r"\b(invalid|unknown|disallowed|bad) host|\bhost\b.{0,40}\bnot allowed", re.IGNORECASE
)
_MARKUP = re.compile(r"<[^<>]*>")


class EndpointClient:
    def __init__(self, source: Endpoint, folder: Path) -> None:
        self._source, self._folder = source, folder
        self._session: httpx.Client | None = None

    def fetch(self, method: str, path: str = "", **request: Any) -> tuple[bytes, str]:
        """A reply's body and its content type. `path` goes after the source's `url`."""
        url, session = self._url(path), self._connected()
        host = url.netloc.decode()
        if "params" in request:  # httpx would replace those in the URL
            url = url.copy_merge_params(request.pop("params"))
        # httpx's timeout applies to each read, so a reply that trickles in needs an overall deadline.
        receive = partial(self._received, session, method, url, request)
        outcome = run_with_deadline(receive, self._source.timeout)
        try:
            reply, body = outcome.result(0)
        except (TimeoutError, httpx.TimeoutException):
            self.close()
            raise SourceError(f"{host} did not answer within `timeout`") from None
        except (httpx.LocalProtocolError, UnicodeError):  # their messages quote the header
            raise SourceError("`bearer_token` or `headers` holds a character that HTTP forbids") from None
        except httpx.HTTPError as error:
            raise SourceError(f"cannot read from {host}: {self.quoted(str(error))}") from None
        if not reply.is_success:
            cause = self._cause(reply, body[:_MAX_REFUSAL].decode(errors="replace"))
            # 422 is how Prometheus and compatible servers refuse a query that would load too many samples.
            failure = TooMuch if reply.status_code == 422 else SourceError
            raise failure(f"{host} answered {reply.status_code}: {cause}")
        return body, reply.headers.get("content-type", "")

    def _cause(self, reply: httpx.Response, body: str) -> str:
        """The server's own words, and the setting that is likely to be at fault."""
        if reply.is_redirect:
            return "set `url` to where it leads"
        is_page = "html" in reply.headers.get("content-type", "")
        words = self.quoted(_MARKUP.sub(" ", body) if is_page else body)
        if _ABOUT_HOST.search(words):
            host = self.quoted(reply.request.headers["host"])
            return f"{words}; {self._source.host_advice.format(host=host)}"
        if reply.status_code in (401, 403):
            return f"{words}; if that is about credentials, {_CREDENTIALS}" if words else _CREDENTIALS
        return words or "check `url`"

    def json(
        self, method: str, path: str, each: Callable[[dict[str, Any]], Any] | None = None, **request: Any
    ) -> Any:
        """Fetch and parse JSON. `each` converts every object as it is parsed, to save memory."""
        body = self.fetch(method, path, **request)[0]
        if sum(map(body.count, (b",", b"[", b"{"))) > MAX_VALUES:
            raise TooMuch(f"the reply from {path} holds more than {MAX_VALUES:,} values")
        try:
            return json.loads(body, object_hook=each)
        except (ValueError, RecursionError):
            raise SourceError(f"the reply from {path} is not JSON; check `url`") from None

    def _received(
        self, session: httpx.Client, method: str, url: httpx.URL, request: dict[str, Any]
    ) -> tuple[httpx.Response, bytes]:
        deadline, body = time.monotonic() + self._source.timeout, io.BytesIO()
        with session.stream(method, url, **request) as reply:
            # Each part is decompressed in memory, which is bounded only with a single layer of gzip.
            if reply.headers.get("content-encoding", "gzip").lower() not in ("gzip", "identity", ""):
                raise SourceError("the reply is compressed, but not with one layer of gzip as was asked")
            for part in reply.iter_bytes():
                body.write(part)
                if not reply.is_success and body.tell() > _MAX_REFUSAL:
                    break
                if body.tell() > MAX_REPLY:
                    raise TooMuch(f"{url.netloc.decode()} sent more than {MAX_REPLY >> 20} MiB in one reply")
                if time.monotonic() > deadline:
                    raise TimeoutError
        return reply, body.getvalue()

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._session = None

    def _url(self, path: str) -> httpx.URL:
        try:
            url = httpx.URL(self._source.url.get_secret_value())
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise SourceError("`url` must be an address such as http://host:9090")
        return url.copy_with(path=url.path.rstrip("/") + path) if path else url

    def _connected(self) -> httpx.Client:
        if self._session is None:
            source, basic = self._source, self._source.basic_auth
            headers = {name: value.get_secret_value() for name, value in source.headers.items()}
            if source.bearer_token:
                headers["Authorization"] = f"Bearer {source.bearer_token.get_secret_value()}"
            try:
                trust = source.ca_file and ssl.create_default_context(cafile=self._folder / source.ca_file)
            except OSError as error:
                raise SourceError(f"cannot read `ca_file` {source.ca_file}: {error.strerror}") from None
            self._session = httpx.Client(
                headers={"Accept-Encoding": "gzip"} | headers,
                auth=(basic.username, basic.password.get_secret_value()) if basic else None,
                verify=trust or True,
                timeout=source.timeout,
            )
        return self._session

    def quoted(self, words: str) -> str:
        """The start of another program's message, without any secret that it may echo."""
        source, url = self._source, self._url("")
        secrets = list(secrets_in([source.bearer_token, source.basic_auth, source.headers]))
        if basic := source.basic_auth:
            secrets.append(_encoded(basic.username, basic.password.get_secret_value()))
        if url.password:
            secrets += [url.password, _encoded(url.username, url.password)]
        secrets += [secret.partition(" ")[2] for secret in secrets]  # a header's value without its scheme
        return " ".join(redact(words, [*secrets, url.query.decode()]).split())[:300]


def _encoded(username: str, password: str) -> str:
    """Encode the credentials as a Basic `Authorization` header does."""
    return base64.b64encode(f"{username}:{password}".encode()).decode()
