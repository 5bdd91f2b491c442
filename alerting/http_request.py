"""Sends one HTTP request, bounded in time and size, and interprets its status."""

import functools
import logging
import re
import ssl
import time
from collections.abc import Container, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import orjson
from pydantic import SecretStr

from alerting.receiver import Failure
from rules.core.quantities import DAY, HOUR, MINUTE
from rules.core.redaction import redact

MAX_REPLY = 1 << 20

# httpx logs every URL that it calls, and a webhook's URL is its password.
logging.getLogger("httpx").setLevel(logging.WARNING)
logging.getLogger("httpcore").setLevel(logging.WARNING)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> dict[str, Any]:
        try:
            parsed = orjson.loads(self.body)
        except ValueError:
            parsed = None
        if not isinstance(parsed, dict):
            raise Failure(f"HTTP {self.status}, but the reply is not a JSON object; is the URL right?")
        return parsed

    def failure(self, retryable: bool = False) -> Failure:
        """The failure for an error status. A channel that knows its service may declare it `retryable`."""
        wait = self._wait()
        # Some services, such as GitHub, throttle with a 403.
        throttled = self.status == 403 and wait is not None
        return Failure(
            f"HTTP {self.status} {self.body[:4000].decode(errors='replace').strip()}".strip(),
            final=not (retryable or throttled or self.status in (408, 425, 429) or self.status >= 500),
            wait=min(wait, HOUR) if wait and wait > 0 else None,
        )

    def _wait(self) -> float | None:
        """The seconds to wait before a retry, if the service says that it is throttling."""
        if after := self.headers.get("retry-after"):
            date = parsedate_tz(after)
            return mktime_tz(date) - time.time() if date else _seconds(after)
        if self.headers.get("x-ratelimit-remaining") == "0":
            # GitHub gives the reset time in epoch seconds. Ignore a time a day or more away: it is probably
            # in milliseconds, and waiting on it would delay a kill.
            left = _seconds(self.headers.get("x-ratelimit-reset", "")) - time.time()
            return left if left < DAY else 0.0
        # GitHub may send no header with this, and bans a client that keeps on trying.
        return MINUTE if b"secondary rate limit" in self.body else None


def request(
    url: SecretStr,
    path: str = "",
    *,
    timeout: float,
    method: str = "POST",
    body: Any = None,
    headers: Mapping[str, str] | None = None,
    also: Container[int] = (),
    trust: ssl.SSLContext | None = None,
) -> Reply:
    """The reply, if its status is 2xx or among `also`. A body that is not bytes goes as JSON.

    Redirects are not followed, since they would carry credentials to a host that nobody chose.
    """
    import httpx

    address = url.get_secret_value().rstrip("/") + path if path else url.get_secret_value()
    sent = httpx.Headers({"content-type": "application/json", "user-agent": "guardband"})
    sent.update(headers)
    content = body if body is None or isinstance(body, bytes) else orjson.dumps(body)
    deadline, received = time.monotonic() + timeout, b""
    try:
        with (
            httpx.Client(verify=trust or _public_trust(), timeout=timeout) as client,
            client.stream(method, address, content=content, headers=sent) as response,
        ):
            for chunk in response.iter_bytes():
                received += chunk
                if len(received) > MAX_REPLY or time.monotonic() > deadline:
                    break
    except httpx.TimeoutException:
        raise Failure(f"no answer within {timeout:g} s") from None
    except httpx.LocalProtocolError:  # Its message would show the header.
        raise Failure("a header or token has characters that HTTP does not allow", final=True) from None
    except httpx.HTTPError as error:
        raise Failure(f"no answer: {str(error) or type(error).__name__}") from None
    # A token from a login or a file is not in the settings, so `explain` cannot redact it. Redact it here, in
    # case the error reply echoes it.
    token = response.request.headers.get("authorization", "").rpartition(" ")[2]
    if token and not response.is_success:
        received = redact(received.decode(errors="replace"), [token]).encode()
    reply = Reply(response.status_code, response.headers, received)
    if not response.is_success and reply.status not in also:
        raise reply.failure()
    return reply


def revealed(headers: Mapping[str, SecretStr]) -> dict[str, str]:
    return {name: value.get_secret_value() for name, value in headers.items()}


def _seconds(header: str) -> float:
    return float(header) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", header) else 0.0


@functools.cache
def _public_trust() -> ssl.SSLContext:
    import httpx

    return httpx.create_ssl_context()
