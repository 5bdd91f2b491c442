"""Requests to a daemon. The client, the command line and the demo all make theirs through this."""

import copy
import logging
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guardband.errors import Error, Refused, Unreachable

if TYPE_CHECKING:
    import ssl

CERT, KEY = "GUARDBAND_CLIENT_CERT", "GUARDBAND_CLIENT_KEY"
THREAD_PREFIX = "guardband-client-"

_LOOPBACK = ("127.0.0.1", "::1", "localhost")


class Connection:
    """A pool of connections to one daemon. Threads may share it; a forked child needs its own, from `fresh`.

    `certificate` is the daemon's own, which is then the only one trusted. With `direct`, as on loopback, the
    environment's proxies are not used.
    """

    def __init__(
        self, url: str, token: str | None, *, certificate: Path | None = None, direct: bool = False
    ) -> None:
        # httpx is imported late, since every command of the daemon imports this package.
        import httpx

        if token and not (token.isascii() and token.strip().isprintable()):
            raise Error("a token must be printable ASCII")
        try:
            address = httpx.URL(full_url(url))
        except httpx.InvalidURL as error:
            raise Error(f"the URL cannot be read: {error}") from None
        if address.scheme not in ("http", "https") or not address.host:
            raise Error("the URL cannot be read: write it as in http://127.0.0.1:9788")
        self.url = str(address.copy_with(userinfo=b""))
        """The daemon's URL without credentials, so that it is safe to show."""
        self._settings: dict[str, Any] = {
            "base_url": address,
            "headers": {"Authorization": f"Bearer {token.strip()}"} if token else {},
            "verify": address.scheme == "https" and _tls(certificate),
            "timeout": 60,
            "trust_env": not (direct or address.host in _LOOPBACK),
        }
        self._http = httpx.Client(**self._settings)
        logging.getLogger("httpx").addFilter(_not_from_the_background)

    def fresh(self) -> "Connection":
        """Return a copy with the same settings and its own sockets."""
        import httpx

        other = copy.copy(self)
        other._http = httpx.Client(**self._settings)
        return other

    def request(self, method: str, path: str, **options: Any) -> Any:
        """The JSON of a successful reply, or None if it is empty. The options are those of httpx."""
        import httpx

        try:
            reply = self._http.request(method, path, **options)
        except httpx.HTTPError as error:
            raise Unreachable(f"no answer from {self.url} ({str(error) or type(error).__name__})") from None
        status = reply.status_code
        failure = Unreachable if status in (408, 429) or reply.is_server_error else Refused
        try:
            body = reply.json() if reply.content else None
        except ValueError:
            raise failure(
                f"{self.url} answered {status}, but not in JSON, so it may not be guardband", status
            ) from None
        if reply.is_success:
            return body
        detail = str((body.get("detail", body) if isinstance(body, dict) else body) or f"status {status}")
        about_the_request = failure is Refused and status not in (401, 403)
        raise failure(detail if about_the_request else f"{self.url}: {detail}", status)

    def close(self) -> None:
        self._http.close()


def full_url(url: str) -> str:
    return (url if "://" in url else f"http://{url}").rstrip("/")


def _not_from_the_background(record: logging.LogRecord) -> bool:
    """httpx logs every request at `info`, which would add several lines a second to the user's log."""
    return not threading.current_thread().name.startswith(THREAD_PREFIX)


def _tls(pinned: Path | None) -> "ssl.SSLContext":
    """Build the TLS context, with the client certificate from the environment if there is one.

    Host names are not checked for a `pinned` certificate, since they seldom match the daemon's `listen`
    address.
    """
    import ssl

    import httpx

    try:
        context = ssl.create_default_context(cafile=pinned) if pinned else httpx.create_ssl_context()
    except OSError as error:
        raise Error(f"cannot read the certificate {pinned or 'in SSL_CERT_FILE'}: {error.strerror}") from None
    if pinned:
        context.check_hostname = False
        context.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    if certificate := os.environ.get(CERT):
        try:
            context.load_cert_chain(certificate, os.environ.get(KEY) or None)
        except OSError as error:
            raise Error(f"cannot use {certificate} ({CERT}) with its key ({KEY}): {error.strerror}") from None
    return context
